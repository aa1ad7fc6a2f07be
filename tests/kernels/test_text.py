"""The digit and quote kernels, against their reference implementations."""

import numpy as np
from hypothesis import example, given, settings, strategies as st

from recfast.kernels import digits
from recfast.kernels._native import quotes
from recfast.reference import digits as reference_digits, quotes as reference_quotes

offset_types = st.sampled_from([np.int32, np.int64])
integers = st.integers(0, 19).flatmap(lambda power: st.integers(-(10**power), 10**power)).map(str)


def pack_strings(strings, dtype):
    encoded = [text.encode() for text in strings]
    return np.cumsum([2, *map(len, encoded)]).astype(dtype), np.frombuffer(b"".join([b"..", *encoded]), np.uint8)


@settings(max_examples=500)
@given(st.lists(integers | st.just("")), st.lists(st.text("-019/:é\x80", max_size=21), max_size=1), offset_types)
@example([str(2**63 - 1), str(1 - 2**63)], [], np.int32)
@example([], [str(2**63)], np.int32)
@example([], [str(2**64 + 1)], np.int32)
def test_parse_integers_matches_reference(numbers, others, dtype):
    strings = numbers[:2] + others + numbers[2:]
    values = digits.parse_integers(*pack_strings(strings, dtype))
    assert (None if values is None else values.tolist()) == reference_digits.parse_integers(strings)


@given(st.lists(st.from_regex(r"[0-9]{0,9}[-é:][0-9]{1,3}", fullmatch=True), min_size=1), offset_types)
def test_templates_and_fields_match_reference(strings, dtype):
    text = pack_strings(strings, dtype)
    templates, codes = digits.find_templates(*text)
    assert (templates, codes.tolist()) == reference_digits.find_templates(strings)
    spans = [(len(template.rstrip("0").encode()), len(template.encode())) for template in templates]
    fields = digits.read_digit_fields(*text, codes, {"last": np.array(spans), "absent": np.zeros((len(spans), 2))})
    expected = reference_digits.read_digit_field(strings, codes.tolist(), spans)
    assert {name: values.tolist() for name, values in fields.items()} == {"last": expected}


@settings(max_examples=1500)
@given(st.text('"""a, \n\\', max_size=14), st.sampled_from(b", "), st.sampled_from([-1, ord("\\")]))
def test_find_record_end_matches_reference(text, separator, escape):
    block = f"{text}\n".encode()
    expected = reference_quotes.find_record_end(block, separator, escape)
    assert quotes.find_record_end(block, separator, escape) == expected

"""Digit parsing for strings given as ascending offsets into UTF-8 bytes, with no Python object per row."""

import numpy as np

from recfast.kernels._native import digits
from recfast.kernels.indexing import factorize_strings
from recfast.runtime.validation import Array


def parse_integers(offsets: Array, text: Array) -> Array | None:
    """Return int64 values, masked where a string is empty, or None if any other is not a canonical integer."""
    values = np.empty(len(offsets) - 1, np.int64)
    if not digits.parse_integers(offsets, text, values):
        return None
    is_empty = offsets[1:] == offsets[:-1]
    return np.ma.array(values, mask=is_empty) if is_empty.any() else values


def find_templates(offsets: Array, text: Array) -> tuple[list[str], Array]:
    """Return the distinct strings after each digit is replaced by "0", and each row's int32 index among them."""
    masked = np.empty_like(span := text[max(offsets[0], 0) : offsets[-1]])
    digits.mask_digits(span, masked)
    return factorize_strings([(offsets - max(offsets[0], 0), masked)])


def read_digit_fields(offsets: Array, text: Array, codes: Array, spans: dict[str, Array]) -> dict[str, Array]:
    """Return each field's int32 value in every row, given its `spans`: (start, stop) in each template.

    `codes` comes from `find_templates`. A field is omitted if no template has it, and is 0 in a row whose template
    lacks it.
    """
    fields = {name: np.empty(len(codes), np.int32) for name, field_spans in spans.items() if field_spans.any()}
    for name, values in fields.items():
        digits.read_field(offsets, text, codes, np.ascontiguousarray(spans[name], np.int64), values)
    return fields

"""Digit parsing, one Python string at a time."""

import re


def parse_integers(strings: list[str]) -> list[int | None] | None:
    """Return each string's integer, with None for an empty one; or None unless all are canonical and within 63 bits."""
    if not all(re.fullmatch("|0|-?[1-9][0-9]*", text) and abs(int(text or 0)) < 2**63 for text in strings):
        return None
    return [int(text) if text else None for text in strings]


def find_templates(strings: list[str]) -> tuple[list[str], list[int]]:
    """Return the distinct strings after each digit is replaced by "0", and each row's index among them."""
    masked = [re.sub("[0-9]", "0", text) for text in strings]
    templates = list(dict.fromkeys(masked))
    return templates, [templates.index(text) for text in masked]


def read_digit_field(strings: list[str], codes: list[int], spans: list[tuple[int, int]]) -> list[int]:
    """Return the number in each string's byte span, or 0 if that is empty."""
    return [int(text.encode()[slice(*spans[code])] or 0) for text, code in zip(strings, codes, strict=True)]

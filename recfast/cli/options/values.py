"""Option values: parsing them, and formatting them as command-line text."""

import argparse
import csv
import io
import math
from collections.abc import Iterable, Mapping
from typing import Any


def parse_names(text: str) -> list[str]:
    """Parse comma-separated names."""
    return [name.strip() for name in text.split(",")]


def parse_separator(text: str) -> str:
    """Parse a separator, in which a backslash and `t` stand for a tab."""
    return text.replace("\\t", "\t")


def parse_id_type(text: str) -> type:
    """Parse `int` or `str`."""
    if text not in ("int", "str"):
        raise argparse.ArgumentTypeError(f"{text!r} is not int or str")
    return int if text == "int" else str


def parse_stop_words(text: str) -> str | list[str]:
    """Parse `english`, `none`, or comma-separated words."""
    return text if text == "english" else [] if text == "none" else parse_names(text)


def parse_event_weights(text: str) -> dict[str, float]:
    """Parse LABEL=N,..."""
    weights = {}
    for field in _split_fields(text):
        label, _, number = field.rpartition("=")
        try:
            weight = float(number)
        except ValueError:
            weight = math.nan
        if not label or not math.isfinite(weight):
            raise argparse.ArgumentTypeError(f"{field!r} is not LABEL=N with a finite N")
        weights[label.strip()] = weight
    return weights


def parse_na_values(text: str) -> dict[str | None, list[str]]:
    """Parse [COLUMN=]VALUE,... A column applies up to the next one; the key None stands for every column."""
    column: str | None = None
    na_values: dict[str | None, list[str]] = {}
    for field in _split_fields(text):
        name, separator, value = field.partition("=")
        column = name.strip() if separator else column
        na_values.setdefault(column, []).append(value if separator else field)
    return na_values


class MergeEventWeights(argparse.Action):
    """Merge the weights of a repeated option."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        """Add one occurrence."""
        setattr(namespace, self.dest, (getattr(namespace, self.dest) or {}) | values)


class MergeNaValues(argparse.Action):
    """Merge the missing values of a repeated option into one list, or one mapping by column."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        """Add one occurrence."""
        previous = getattr(namespace, self.dest)
        merged = {None: previous} if isinstance(previous, list) else previous or {}
        for column, markers in values.items():
            merged[column] = [*merged.get(column, ()), *markers]
        if None in merged and len(merged) > 1:
            raise argparse.ArgumentError(self, "pass either values for every column or COLUMN=VALUE, not both")
        setattr(namespace, self.dest, merged.get(None, merged))


def format_value(value: object) -> str:
    """Return the text that an option parses to `value`, before shell quoting."""
    match value:
        case type():
            return value.__name__
        case Mapping():
            return _join_fields(f"{key}={format_value(item)}" for key, item in value.items())
        case list() | tuple():
            return _join_fields(map(format_value, value))
        case float():
            return str(value).removesuffix(".0")
        case _:
            return str(value).replace("\t", "\\t")


def _split_fields(text: str) -> list[str]:
    """Split at commas. As in CSV, a field that contains one is in double quotes."""
    try:
        return next(csv.reader([text], skipinitialspace=True)) or [""]
    except csv.Error:
        raise argparse.ArgumentTypeError(f"{text!r} is not one line of comma-separated values") from None


def _join_fields(fields: Iterable[str]) -> str:
    csv.writer(buffer := io.StringIO(), lineterminator="").writerow(fields)
    return buffer.getvalue()

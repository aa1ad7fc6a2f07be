"""Plain-text tables."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Table(NamedTuple):
    """A table of formatted cells. `str` aligns its columns."""

    header: list[str]
    rows: list[list[str]]
    is_text: list[bool]
    """Whether each column is left-aligned."""
    caption: str = ""

    @classmethod
    def from_columns(cls, columns: Mapping[str, Sequence[object]], caption: str = "") -> Table:
        """Format `columns`, with "-" for missing values. With a `caption`, only the first column is left-aligned."""
        rows = [[_format_cell(value) for value in row] for row in zip(*columns.values(), strict=True)]
        is_text = [
            index == 0 if caption else any(isinstance(cell, str) for cell in cells)
            for index, cells in enumerate(columns.values())
        ]
        return cls([replace_control_characters(name) for name in columns], rows, is_text, caption)

    def __str__(self) -> str:
        widths = [max(map(len, column)) for column in zip(self.header, *self.rows, strict=True)]
        layout = "  ".join(
            f"{{:{'<' if text else '>'}{width}}}" for text, width in zip(self.is_text, widths, strict=True)
        )
        return "\n".join(
            [self.caption] * bool(self.caption) + [layout.format(*row).rstrip() for row in (self.header, *self.rows)]
        )


def replace_control_characters(text: str) -> str:
    """Replace line breaks, terminal control characters and bidirectional overrides in `text` with spaces."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e]", " ", text)


def _format_cell(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    return f"{value:.4f}" if isinstance(value, float) else replace_control_characters(str(value))

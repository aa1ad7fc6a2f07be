"""The options that control how cells are parsed."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from recfast.data.columns import COLUMN_ALIASES, normalize_name
from recfast.data.table import Column
from recfast.errors import Argument, InputError
from recfast.runtime.validation import Array, check_choice

type IdType = type[int] | type[str] | None
type MissingValues = str | float | Iterable[Any] | Mapping[str, Any] | None
"""Values that mean "missing": for every column, or by the name or role of a column."""

MISSING_MARKERS = frozenset(
    ("na", "n/a", "#n/a", "n.a.", "<na>", "nan", "nat", "null", "(null)", "none", "nil", "undefined", "\\n")
)


@dataclass(frozen=True)
class ConversionOptions:
    """The parsing options of `read_interactions`, which documents them."""

    id_types: Mapping[str, IdType] = field(default_factory=dict)
    """The id type of each role."""
    na_values: MissingValues = None
    decimal: str | None = None
    time_format: str | None = None
    event_weights: Mapping[Any, float] | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        for role, id_type in self.id_types.items():
            if id_type not in (int, str, None):
                raise InputError(f"{role}_type must be int, str or None, not {id_type!r}", parameter=f"{role}_type")
        if self.decimal is not None:
            check_choice("decimal", self.decimal, (".", ","))

    def check_na_columns(self, columns: Iterable[Column], unused_columns: Iterable[str]) -> None:
        """Raise `InputError` if a key of `na_values` names no column."""
        names = {*COLUMN_ALIASES, *unused_columns, *(name for column in columns for name in (column.name, column.role))}
        for key in self.na_values if isinstance(self.na_values, Mapping) else ():
            if normalize_name(key) not in map(normalize_name, names):
                raise InputError(t"{Argument('na_values')} names {key!r}, which is not a column or a role", value=key)

    def list_na_values(self, columns: Mapping[str, str]) -> dict[str, list[str]]:
        """Return `na_values` as strings, by role. `columns` maps each role to its column name."""
        by_role = {}
        for role, name in columns.items():
            markers: Any = self.na_values
            if isinstance(markers, Mapping):
                keys = normalize_name(name), normalize_name(role)
                markers = next((values for key, values in markers.items() if normalize_name(key) in keys), None)
            if markers is not None:
                by_role[role] = [str(value).strip() for value in ([markers] if np.isscalar(markers) else markers)]
        return by_role

    def get_na_values(self, column: Column) -> set[Any] | None:
        """Return `na_values` for `column`, as both strings and numbers; None if the defaults apply."""
        if (markers := self.list_na_values({column.role: column.name}).get(column.role)) is None:
            return None
        numbers: list[float] = []
        for marker in markers:
            with contextlib.suppress(ValueError):
                numbers.append(int(marker) if marker.lstrip("-").isdigit() else float(marker))
        return {*markers, *numbers}


def match_na_numbers(numbers: Array, na_values: set[Any] | None) -> Array:
    """Return whether each of `numbers` is among `na_values`."""
    is_listed = np.zeros(len(numbers), np.bool_)
    for value in na_values or ():
        if not isinstance(value, str):
            is_listed |= numbers == value
    return is_listed

"""Assigning the columns of a frame or a file to roles (user, item, rating and so on)."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from recfast.errors import Argument, InputError

type ColumnChoice = str | Literal[False] | None
"""A column name, None to detect the column by its aliases, or False for no column."""

_USER_NOUNS = ("user", "customer", "client", "member", "visitor", "subscriber", "account", "reviewer")
_ITEM_NOUNS = ("item", "product", "movie", "article", "book", "track", "song", "game", "video")
_ITEM_IDS = (*(f"{noun}id" for noun in _ITEM_NOUNS), "stockcode", "sku", "asin", "isbn", "iid")
_OTHER_ITEM_IDS = ("lineitemsku", "variantsku", "productsku", "parentasin", "businessid")
_USER_CODES, _ITEM_CODES = (
    tuple(noun + suffix for noun in nouns for suffix in ("code", "no", "number"))
    for nouns in (_USER_NOUNS, _ITEM_NOUNS)
)
ENTITY_NOUNS = (*_USER_NOUNS, *_ITEM_NOUNS)
"""Aliases that could also be a table title or a cell value."""
GENERIC_EVENT_NAMES = ("event", "eventname", "action", "behavior", "behaviour", "interaction", "type")
"""Aliases of the event type that apply only if the column contains known labels."""

# For each role, groups of aliases in priority order. The first group with a match must have exactly one.
COLUMN_ALIASES: dict[str, tuple[tuple[str, ...], ...]] = {
    "user": (
        ("userid", "userpseudoid"),
        (*(f"{noun}id" for noun in _USER_NOUNS), "uid"),
        _USER_CODES,
        _USER_NOUNS,
        ("email",),
    ),
    "item": (("itemid",), _ITEM_IDS, _ITEM_CODES, _ITEM_NOUNS, _OTHER_ITEM_IDS),
    "id": (("itemid",), _ITEM_IDS, ("id",), _ITEM_CODES, _ITEM_NOUNS, _OTHER_ITEM_IDS),
    "rating": (("rating", "ratings"), ("stars", "bookrating", "overall", "starrating", "userrating", "reviewscore")),
    "weight": (("weight", "quantity", "qty", "count", "playcount", "plays", "lineitemquantity"),),
    "time": (
        ("timestamp",),
        ("datetime", "eventtime", "invoicedate", "orderdate", "purchasedate", "createdat", "ts"),
        ("date", "time"),  # if both are present, neither alone orders the events
        ("unixreviewtime", "unixtime", "eventtimestamp", "eventdate", "transactiondate", "reviewdate", "tdat"),
    ),
    "event_type": (
        ("eventtype",),
        ("actiontype", "interactiontype", "behaviortype", "behaviourtype"),
        *((name,) for name in GENERIC_EVENT_NAMES),
    ),
    "session": (),
}
ALL_COLUMN_ALIASES = frozenset(name for groups in COLUMN_ALIASES.values() for group in groups for name in group)
REQUIRED_ROLES = ("user", "item", "id")
_PUNCTUATION = re.compile(r":(?:token|float)(?:_seq)?$|[\W_]+")  # RecBole adds a type to each name


class OptionalColumn(str):
    """The name of a column to use if the source has it. Otherwise the column is detected by the role's aliases."""


@dataclass(frozen=True)
class ColumnRequest:
    """The columns to read: one per role, and extra columns by name."""

    roles: Mapping[str, ColumnChoice]
    extra_columns: Sequence[str] | None = ()
    """None selects every other column that has a unique, nonempty name."""
    is_id_list: bool = False
    """Whether the source is a list of ids, whose single column needs no header."""
    partitions: tuple[str, ...] = ()
    """The partition columns from `name=value` directories, which follow the file's columns."""

    def find_column_indices(self, header: Sequence[object], source: str) -> dict[str, int]:
        """Return the index of each column, keyed by its role or as extra_0, extra_1, ..."""
        roles, normalized_names = dict(self.roles), {normalize_name(name): name for name in header}
        if "time" in roles and roles["time"] is None:
            has_datetime = any(name in normalized_names for group in COLUMN_ALIASES["time"][:2] for name in group)
            if not has_datetime and normalized_names.keys() >= {"date", "time"}:
                roles["time"], roles["clock"] = str(normalized_names["date"]), str(normalized_names["time"])
            elif self.partitions and (index := _find_column_by_alias(header, "time", set(), source)) is not None:
                roles["time"] = str(header[index])
        if self.is_id_list and not any(roles.values()):
            with contextlib.suppress(InputError):
                return assign_roles(header, roles, source)
            if "id" in normalized_names:
                roles = dict.fromkeys(roles, str(normalized_names["id"]))
        names = [*header, *(name for name in self.partitions if name not in header)]
        indices = assign_roles(names, roles, source)
        if self.extra_columns is None:
            extras = [
                index
                for index, name in enumerate(names)
                if name and names.count(name) == 1 and index not in indices.values()
            ]
        else:
            extras = [find_column_index(names, name, source) for name in self.extra_columns]
        return indices | {f"extra_{extra_index}": index for extra_index, index in enumerate(extras)}

    def may_select(self, name: str) -> bool:
        """Return whether `find_column_indices` could select a column called `name`."""
        requested_names = (
            normalize_name(choice) for choice in (*self.roles.values(), *(self.extra_columns or ())) if choice
        )
        return (
            self.extra_columns is None
            or self.is_id_list
            or normalize_name(name) in {*ALL_COLUMN_ALIASES, *requested_names}
        )


def normalize_name(name: object) -> str:
    """Remove case, spaces and punctuation from `name`, so that "User ID" matches "user_id"."""
    return _PUNCTUATION.sub("", str(name)).casefold()


def find_column_index(names: Sequence[object], column_name: object, source: str) -> int:
    """Return the index of `column_name` in `names`: an exact match, or else one that ignores case and punctuation."""
    matches = [index for index, name in enumerate(names) if name == column_name]
    matches = matches or [
        index for index, name in enumerate(names) if normalize_name(name) == normalize_name(column_name) != ""
    ]
    if len(matches) != 1:
        message = f"{source} has {len(matches) or 'no'} columns named {column_name!r}; {_format_column_names(names)}"
        raise InputError(message, value=column_name, file=_get_file(source))
    return matches[0]


def assign_roles(names: Sequence[object], choices: Mapping[str, ColumnChoice], source: str) -> dict[str, int]:
    """Return the index in `names` of the column for each role in `choices` that has one."""
    normalized_names = set(map(normalize_name, names))
    choices = {
        role: None if isinstance(choice, OptionalColumn) and normalize_name(choice) not in normalized_names else choice
        for role, choice in choices.items()
    }
    roles = {
        role: find_column_index(names, choice, source)
        for role, choice in choices.items()
        if choice is not None and choice is not False
    }
    for role, choice in choices.items():
        if choice is None and (index := _find_column_by_alias(names, role, set(roles.values()), source)) is not None:
            roles[role] = index
        if role in REQUIRED_ROLES and role not in roles:
            hint = t"pass {Argument(role)}; {_format_column_names(names)}"
            raise InputError(
                f"{source} has no column with a recognized name for the {role} role", file=_get_file(source), hint=hint
            )
    return {role: roles[role] for role in choices if role in roles}


def has_role(names: Sequence[object], role: str) -> bool:
    """Return whether one of `names` is an alias of `role`."""
    return _find_column_by_alias(names, role, set(), "the frame") is not None


def _find_column_by_alias(names: Sequence[object], role: str, assigned_indices: set[int], source: str) -> int | None:
    unassigned = {index: normalize_name(name) for index, name in enumerate(names) if index not in assigned_indices}
    for group in COLUMN_ALIASES[role]:
        matches = [index for index, name in unassigned.items() if name in group]
        if len(matches) > 1:
            message = f"in {source}, {names[matches[0]]!r} and {names[matches[1]]!r} both match the {role} role"
            raise InputError(message, file=_get_file(source), hint=t"pass {Argument(role)}")
        if matches:
            return matches[0]
    return None


def _get_file(source: str) -> str | None:
    return None if source == "the frame" else source


def _format_column_names(names: Sequence[object]) -> str:
    shown = ", ".join(repr(name)[:40] for name in names[:30])
    return f"its columns are {shown}{', ...' if len(names) > 30 else ''}"

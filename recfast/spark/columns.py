"""Column resolution for `recommend`, based on the columns that the model was fitted with."""

from collections.abc import Mapping, Sequence

from recfast.data.columns import (
    GENERIC_EVENT_NAMES,
    REQUIRED_ROLES,
    ColumnChoice,
    ColumnRequest,
    find_column_index,
    has_role,
    normalize_name,
)
from recfast.errors import InputError


def apply_fitted_columns(
    names: Sequence[str], choices: Mapping[str, ColumnChoice], fitted: Mapping[str, str]
) -> dict[str, ColumnChoice]:
    """Default each choice that is None to the column in `fitted`, or to False if the fit did not use the role.

    A choice stays None, for detection, if `fitted` is empty or its column is not among the unassigned `names`.
    """
    assigned = {find_column_index(names, choice, "the frame") for choice in choices.values() if choice}
    available = {normalize_name(name) for index, name in enumerate(names) if index not in assigned}
    result = dict(choices)
    for role, choice in choices.items():
        if choice is None and fitted:
            if role not in fitted and role not in REQUIRED_ROLES:
                result[role] = False
            elif role in fitted and normalize_name(fitted[role]) in available:
                result[role] = fitted[role]
    return result


def resolve_serving_choices(
    names: Sequence[str], choices: Mapping[str, ColumnChoice], fitted: Mapping[str, str], has_users: bool
) -> dict[str, ColumnChoice]:
    """Return the choice of column for each role. With no item role, the frame lists users."""
    needs_items = not has_users or any(choices[role] for role in ("rating", "weight", "time", "event_type"))
    if choices["item"] is False:
        choices = {"user": choices["user"]}
    choices = apply_fitted_columns(names, choices, fitted)
    if not choices.get("item") and not needs_items and "item" in choices and not has_role(names, "item"):
        choices = {"user": choices["user"]}
    try:
        roles = ColumnRequest(choices).find_column_indices(names, "the frame")
    except InputError as error:
        if not fitted:
            raise
        raise InputError(f"{error} (the model was fitted with the columns {dict(fitted)})") from None
    for role, index in roles.items():
        # A fit on a column that detection cannot find may have ignored the detected one intentionally.
        is_substitute = role not in REQUIRED_ROLES and role in fitted and choices[role] is None
        if is_substitute and normalize_name(names[index]) != role and not has_role([fitted[role]], role):
            raise InputError(
                f"the model was fitted with {role}={fitted[role]!r}, which is not a column of the frame. "
                f"Pass {role}={names[index]!r} to use that column instead, or {role}=False."
            )
    name = names[roles["event_type"]] if "event_type" in roles else ""
    if normalize_name(name) in GENERIC_EVENT_NAMES and choices["event_type"] is None:
        raise InputError(
            f"column {name!r} may contain event types, which one partition cannot determine. "
            f"Pass event_type={name!r} or event_type=False.",
            parameter="event_type",
        )
    return choices

"""Event types, and the weight of each."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from recfast.data.columns import GENERIC_EVENT_NAMES, normalize_name
from recfast.data.conversion.ids import convert_optional_ids
from recfast.data.conversion.options import ConversionOptions
from recfast.data.ids import Ids
from recfast.data.table import Column, expand_values
from recfast.errors import Argument, InputTypeError
from recfast.runtime.validation import Array, check_number

# A return cancels a purchase, and the view and the cart event that led to it.
_LABELS_BY_WEIGHT = {
    1.0: "view viewed views pageview pv viewitem productview productviewed detail detailview visit click "
    "clicked clicks productclicked selectitem play watch listen read",
    2.0: "cart carts addtocart addedtocart addcart productadded basket addtobasket wishlist addtowishlist fav favorite "
    "favourite like liked save bookmark share checkout begincheckout "
    "rate rated rating review",
    5.0: "purchase purchased purchases buy bought order ordered orders transaction sale ordercompleted",
    -2.0: "removefromcart removedfromcart removecart productremoved removefrombasket",
    -8.0: "return returned returns refund refunded cancel cancelled canceled cancellation orderrefunded",
}
DEFAULT_EVENT_WEIGHTS = {label: weight for weight, labels in _LABELS_BY_WEIGHT.items() for label in labels.split()}
MAX_LABELS_SHOWN = 20


def convert_event_types(column: Column, options: ConversionOptions) -> tuple[Ids, Array, dict[str, float]] | None:
    """Return the labels, each row's index among them, and their weights.

    Return None for a column that was detected by a generic alias, such as "type", if most of its labels are unknown.
    """
    overrides: Any = options.event_weights or {}
    if not isinstance(overrides, Mapping):
        raise InputTypeError(
            t"{Argument('event_weights')} must map labels to numbers, not {overrides!r:.60}", value=overrides
        )
    overrides = {str(label): check_number(f"event_weights[{label!r}]", weight) for label, weight in overrides.items()}
    weight_by_name = DEFAULT_EVENT_WEIGHTS | {normalize_name(label): weight for label, weight in overrides.items()}
    if column.is_guessed and normalize_name(column.name) in GENERIC_EVENT_NAMES:
        cells = column.to_dictionary(options.threads).values
        if (
            not 0
            < len(cells)
            <= 2 * sum(normalize_name(cell) in weight_by_name for cell in cells[: 2 * len(weight_by_name)])
        ):
            return None
    labels, index = convert_optional_ids(column, ConversionOptions({column.role: str}, [], threads=options.threads))
    weights = {label: overrides.get(label, weight_by_name.get(normalize_name(label))) for label in labels[:]}
    disable_hint = t"or {Argument('event_type', False)}"
    if index.min(initial=0) < 0:
        column.reject(int(np.argmin(index)), "is not an event type", t"set a type in every row, {disable_hint}")
    if unknown := [label for label, weight in weights.items() if weight is None]:
        label_list = ", ".join(map(repr, labels[:MAX_LABELS_SHOWN])) + ", ..." * (len(labels) > MAX_LABELS_SHOWN)
        example = dict.fromkeys(unknown[:MAX_LABELS_SHOWN], 1)
        hint = t"pass {Argument('event_weights', example)} with your weights, {disable_hint}"
        problem = f"is an event type with no default weight; the column's labels are {label_list}"
        column.reject(int(np.argmax(index == labels.position(unknown[0]))), problem, hint)
    return labels, index, weights


def apply_event_weights(quantities: Array | None, index: Array, event_weights: dict[str, float]) -> Array:
    """Return each event's type weight times its quantity, or 1 if that is missing or 0. Negative if either is."""
    weights = expand_values(np.fromiter(event_weights.values(), np.float64), index, 0)
    if quantities is not None:
        quantities = np.where(np.isnan(quantities) | (quantities == 0), 1, quantities)
        weights *= np.where(weights < 0, np.abs(quantities), quantities)
    return weights

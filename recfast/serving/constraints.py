"""The constraints of a request, resolved to indices."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from recfast.data.features.encoders import concatenate_blocks
from recfast.data.features.item_features import ItemFeatures
from recfast.data.ids import Ids
from recfast.errors import Argument, InputError, InputTypeError, Parameter
from recfast.kernels.search.filters import Filters, ItemSelection
from recfast.kernels.search.rerank import GroupLimits
from recfast.runtime.validation import MAX_AXIS_SIZE, Array, check_integer


class Constraints(NamedTuple):
    """What every list must satisfy, fallback lists included. Per-query filters have one row per query."""

    filters: Filters
    """The allow and block lists."""
    group_limits: GroupLimits | None = None
    diversity: float = 0.0
    n_reserved_slots: int = 0
    """The number of entries of each list that are reserved for new items."""
    excluded: tuple[ItemSelection, ...] = ()
    """The seen items of each query, if they are excluded."""

    def select_queries(self, rows: slice | Array) -> Constraints:
        """Return the constraints of the queries in `rows`."""
        excluded = tuple(selection.select_queries(rows) for selection in self.excluded)
        return self._replace(filters=self.filters.select_queries(rows), excluded=excluded)


def check_max_per(max_per: Mapping[str, int]) -> tuple[tuple[str, int], ...]:
    """Validate `max_per`, and return each group's name and limit."""
    if not isinstance(max_per, Mapping):
        raise InputTypeError(f"max_per must map a group's name to a limit, as in {{'family': 2}}, not {max_per!r}")
    return tuple((name, check_integer(f"max_per[{name!r}]", limit, 1)) for name, limit in max_per.items())


def build_group_limits(catalogue: Ids, items: ItemFeatures | None, max_per: tuple[tuple[str, int], ...]) -> GroupLimits:
    """Return the limits of `max_per` over `catalogue`. An item that is not in `items` is in no group."""
    groups = {} if items is None else items.groups
    for name, _ in max_per:
        if items is None or name not in groups:
            available_groups = f"its groups are {', '.join(map(repr, groups))}" if groups else "it has none"
            raise InputError(
                t"{Parameter('max_per')} names {name!r}, which is not a group of the model's items; {available_groups}",
                value=name,
                hint=t"fit with {Argument('items')} whose features have that column as {Parameter('groups')}, "
                t"categories or tags",
            )
    assert items is not None
    blocks = [groups[name].members for name, _ in max_per]
    limits = np.repeat([min(limit, MAX_AXIS_SIZE) for _, limit in max_per], [block.n_columns for block in blocks])
    membership = concatenate_blocks(blocks, len(items))[items.ids.find("items", catalogue)]
    return GroupLimits(membership, limits.astype(np.int32))

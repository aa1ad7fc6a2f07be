"""Per-item totals over all users."""

from dataclasses import dataclass

from recfast.runtime.validation import Array


@dataclass(frozen=True, eq=False)
class ItemStatistics:
    """The totals that training data needs when it holds no user rows, as after a fit on partitions."""

    n_users: int
    item_counts: Array
    """The number of users of each item."""
    positive_threshold: float | None = None
    rating_counts: Array | None = None
    """For data with unrated events, the number of ratings of each item."""

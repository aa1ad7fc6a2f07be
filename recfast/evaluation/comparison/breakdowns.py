"""Metrics segmented by user history size and by item popularity."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recfast.evaluation import metrics
from recfast.evaluation.ground_truth import GroundTruth, find_item_indices
from recfast.runtime.validation import Array
from recfast.serving.results import Recommendations

USER_GROUPS, ITEM_GROUPS = ("cold", "light", "heavy"), ("new", "tail", "head")
HEAD_FRACTION = 0.2  # of the items that have events
CURVE_POINTS = 100


@dataclass(frozen=True, eq=False)
class Breakdowns:
    """User and item groups, which depend only on the data and not on a model."""

    ground_truth: GroundTruth

    @cached_property
    def history_sizes(self) -> Array:
        """The number of training items of each evaluated user."""
        return self.ground_truth.training_data.user_counts[
            self.ground_truth.user_indices[self.ground_truth.evaluated_user_indices]
        ]

    @cached_property
    def max_light_history_size(self) -> int:
        """The median of the nonzero `history_sizes`."""
        return int(np.median(self.history_sizes[self.history_sizes > 0])) if self.history_sizes.any() else 0

    @cached_property
    def user_groups(self) -> Array:
        """Each evaluated user's index in `USER_GROUPS`."""
        return (self.history_sizes > 0).astype(np.int64) + (self.history_sizes > self.max_light_history_size)

    def compute_group_sizes(self) -> dict[str, int]:
        """Count the users in each user group, and the relevant test pairs in each item group."""
        counts = [*np.bincount(self.user_groups, minlength=3), *self._relevant_counts]
        return {name: int(count) for name, count in zip(USER_GROUPS + ITEM_GROUPS, counts, strict=True)}

    def compute_user_group_means(self, values: Array) -> dict[str, float]:
        """Return the mean of the per-user `values` in each user group."""
        return {name: metrics.compute_mean(values[self.user_groups == index]) for index, name in enumerate(USER_GROUPS)}

    def compute_item_group_metrics(
        self, lists: Recommendations, hits: Array
    ) -> tuple[dict[str, float], dict[str, float]]:
        """Return each item group's recall, and its exposure: its fraction of all the entries of `lists`."""
        groups = self._item_groups[find_item_indices(self.ground_truth.training_data.catalogue, lists)]
        recall = metrics.divide_or_nan(np.bincount(groups[hits], minlength=3), self._relevant_counts)
        entry_counts = np.bincount(groups[lists.top.indices >= 0], minlength=3)
        exposure = metrics.divide_or_nan(entry_counts, np.full(3, entry_counts.sum()))
        return dict(zip(ITEM_GROUPS, recall.tolist(), strict=True)), dict(
            zip(ITEM_GROUPS, exposure.tolist(), strict=True)
        )

    def compute_exposure_curve(self, lists: Recommendations) -> list[float]:
        """Return the fraction of the entries of `lists` in the most popular 0%, 1%, ... 100% of the catalogue."""
        items = find_item_indices(self.ground_truth.training_data.catalogue, lists)
        entry_counts = np.bincount(items[items >= 0], minlength=len(self._popularity_order))[self._popularity_order]
        exposure = np.append(0, entry_counts.cumsum()) / max(int(lists.top.counts.sum()), 1)
        curve: list[float] = np.interp(
            np.linspace(0, len(entry_counts), CURVE_POINTS + 1), range(len(exposure)), exposure
        ).tolist()
        return curve

    @cached_property
    def _popularity_order(self) -> Array:
        return np.argsort(-self.ground_truth.training_data.item_counts[:-1], kind="stable")

    @cached_property
    def _item_groups(self) -> Array:
        """Each item's index in `ITEM_GROUPS`. The last entry is for the unknown item, -1, which is "new"."""
        groups = (self.ground_truth.training_data.item_counts > 0).astype(np.int64)
        groups[self._popularity_order[: int(np.ceil(HEAD_FRACTION * groups.sum()))]] = 2
        return groups

    @cached_property
    def _relevant_counts(self) -> Array:
        return np.bincount(
            self._item_groups[self.ground_truth.item_indices[self.ground_truth.relevant.indices]], minlength=3
        )

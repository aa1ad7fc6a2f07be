"""The result of `evaluate`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from recfast.data.ids import Ids
from recfast.errors import UnknownIdError
from recfast.runtime.validation import Array

METRIC_LABELS = {
    "ndcg": "nDCG",
    "recall": "recall",
    "precision": "precision",
    "hit_rate": "hit rate",
    "map": "MAP",
    "mrr": "MRR",
}


@dataclass(frozen=True, eq=False, repr=False)
class Report(Mapping[str, float]):
    """Metrics by name, such as `report["ndcg@10"]`, with counts of the evaluated and excluded users.

    Every test user is counted once: `n_test_users == n_users + n_skipped + n_without_relevant`.
    """

    metrics: dict[str, float]
    users: Ids
    """The evaluated users."""
    per_user: dict[str, Array]
    """The values for `users` of each metric that is a mean over users."""
    min_rating: float | None
    """The minimum relevant test rating."""
    n_fallback: int
    """Evaluated users who received the popularity fallback."""
    n_skipped: int
    """Cold users excluded by `cold="skip"`."""
    n_without_relevant: int
    """Users excluded because they have no relevant test item."""
    n_cold_users: int
    """Test users with no training events."""
    n_cold_items: int
    """Test items with no training events. They remain in the ground truth, whether or not the model can rank them."""
    n_repeats_dropped: int
    """Relevant test pairs removed from the ground truth because the training data contains them."""
    n_ratings: int = 0
    """Test ratings included in RMSE and MAE."""
    n_cold_ratings: int = 0
    """Test ratings whose user or item is cold: predicted by fallback, or excluded by `cold="skip"`."""
    n_seen_ratings: int = 0
    """Test ratings excluded from RMSE and MAE because the training data contains their pair."""

    @property
    def n_users(self) -> int:
        """The number of evaluated users."""
        return len(self.users)

    @property
    def n_left_out(self) -> int:
        """The number of excluded test users."""
        return self.n_skipped + self.n_without_relevant

    @property
    def n_test_users(self) -> int:
        """The number of users with a test event."""
        return self.n_users + self.n_left_out

    def __getitem__(self, name: str) -> float:
        if name not in self.metrics:
            raise UnknownIdError(f"the report has no metric {name!r}; available metrics: {', '.join(self.metrics)}")
        return self.metrics[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.metrics)

    def __len__(self) -> int:
        return len(self.metrics)

    def __repr__(self) -> str:
        rows: dict[str, list[str]] = {}
        for name, value in self.metrics.items():
            rows.setdefault(name.partition("@")[0], []).append(f"{value:9.4f}")
        cutoffs = [name.removeprefix("ndcg") for name in self.metrics if name.startswith("ndcg@")]
        lines = [" " * 22 + "".join(f"{cutoff:>9}" for cutoff in cutoffs)]
        lines += [f"{name:22}{''.join(values)}" for name, values in rows.items()]
        lines += [
            f"{self.n_users:,} of {self.n_test_users:,} test users evaluated, {self.n_fallback:,} of them by fallback.",
            f"Excluded: {self.n_skipped:,} cold, {self.n_without_relevant:,} with no relevant test item.",
            f"Not in training: {self.n_cold_users:,} test users, {self.n_cold_items:,} test items. "
            f"Repeats dropped from the ground truth: {self.n_repeats_dropped:,}.",
        ]
        if self.min_rating is not None:
            lines.append(f"Relevant: rated {self.min_rating:.4g} or more.")
        if "rmse" in self.metrics:
            lines.append(
                f"Ratings evaluated: {self.n_ratings:,}. With a cold user or item: {self.n_cold_ratings:,}. "
                f"Excluded as training pairs: {self.n_seen_ratings:,}."
            )
        return "\n".join(lines)

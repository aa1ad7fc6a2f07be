"""The relevant items of each test user, and the metrics of recommendation lists against them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recfast.data.features.item_features import ItemFeatures, get_feature_matrix
from recfast.data.ids import Ids
from recfast.data.interactions import Interactions, check_interactions
from recfast.data.pairs import has_ratings
from recfast.errors import Argument, InputError
from recfast.evaluation import metrics
from recfast.evaluation.overlap import describe_overlap, match_test_pairs
from recfast.evaluation.report import Report
from recfast.feedback.training_data import TrainingData
from recfast.feedback.weighting import is_positive_rating
from recfast.kernels.linalg.conversion import as_matrix
from recfast.kernels.linalg.matrices import CSRMatrix, Matrix
from recfast.kernels.linalg.norms import compute_row_norms
from recfast.runtime.validation import FLOAT64, Array, check_number
from recfast.serving.results import Recommendations


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """Test events matched to training data. The matrices use the indices of `test`, which cover unseen items too."""

    training_data: TrainingData
    test: Interactions
    user_indices: Array
    """Each test user's index in `training_data`, or -1."""
    item_indices: Array
    events: CSRMatrix
    is_known: Array
    """For each entry of `events`, whether the training data has the pair."""
    relevant: CSRMatrix
    n_repeats_dropped: int
    min_rating: float | None
    features: ItemFeatures | None
    threads: int | None

    @classmethod
    def from_test_events(
        cls,
        data: TrainingData,
        test: Interactions,
        min_rating: float | None,
        repeats: str,
        features: ItemFeatures | None,
        threads: int | None,
    ) -> GroundTruth:
        """Match `test` to the training `data` by id."""
        min_rating = _resolve_relevance_threshold(data, check_interactions("test", test), min_rating)
        users, items = data.users.find("test", test.users), data.catalogue.find("test", test.catalogue)
        events, is_known, is_overlap, _ = match_test_pairs(data, test, threads)
        if is_overlap.all() and events.size:
            raise InputError(f"{describe_overlap(is_overlap)}; pass held-out events as test")
        is_positive = is_positive_rating(events.data, min_rating)
        relevant = events.filter_entries(is_positive & ~(is_known if repeats == "exclude" else is_overlap))
        n_dropped = int(np.count_nonzero(is_positive)) - relevant.size
        return cls(data, test, users, items, events, is_known, relevant, n_dropped, min_rating, features, threads)

    @cached_property
    def evaluated_user_indices(self) -> Array:
        """The indices in `test` of the users with a relevant item."""
        return np.flatnonzero(self.relevant.count_row_entries()).astype(np.int32)

    @cached_property
    def users(self) -> Ids:
        """The ids of the evaluated users."""
        return Ids(self.test.users.take(self.evaluated_user_indices))

    def compute_hits(self, lists: Recommendations) -> Array:
        """Return a boolean (evaluated users, ranks) matrix that marks the relevant items in `lists`."""
        items = find_item_indices(self.test.catalogue, lists)
        return self.relevant.contains(np.repeat(self.evaluated_user_indices, items.shape[1]), items.ravel()).reshape(
            items.shape
        )

    def compute_report(self, lists: Recommendations, cutoffs: list[int], skip_cold: bool) -> Report:
        """Compute the metrics of `lists`, which has one list per evaluated user, at each of `cutoffs`."""
        data, test = self.training_data, self.test
        is_scored = ~lists.cold if skip_cold else np.ones(len(self.evaluated_user_indices), np.bool_)
        rows, items = self.evaluated_user_indices[is_scored], find_item_indices(data.catalogue, lists)[is_scored]
        per_user = metrics.compute_ranking_metrics(
            self.compute_hits(lists)[is_scored], self.relevant.count_row_entries()[rows], cutoffs
        )
        n_active = data.n_active_users
        per_user |= {f"novelty@{k}": metrics.compute_novelty(items[:, :k], data.item_counts, n_active) for k in cutoffs}
        if self.features is not None and self.features.n_features:
            vectors, norms = self._normalized_features
            feature_rows = find_item_indices(self.features.ids, lists)[is_scored]
            feature_rows[
                np.append(norms, 0)[feature_rows] == 0
            ] = -1  # an item without features has no cosine similarity
            for k in cutoffs:
                per_user[f"intra_list_similarity@{k}"] = metrics.compute_intra_list_similarity(
                    feature_rows[:, :k], vectors, self.threads
                )
        summary = {name: metrics.compute_mean(values[~np.isnan(values)]) for name, values in per_user.items()}
        summary |= {f"coverage@{k}": metrics.compute_item_coverage(items[:, :k], len(data.catalogue)) for k in cutoffs}
        summary["user_coverage"] = metrics.compute_mean(~lists.cold & (lists.top.counts > 0))

        has_test_event = np.bincount(test.user_index, minlength=test.n_users) > 0
        is_cold_item = (self.events.count_column_entries() > 0) & (data.item_counts[self.item_indices] == 0)
        return Report(
            summary,
            Ids(test.users.take(rows)),
            per_user,
            self.min_rating,
            n_fallback=int(np.count_nonzero(lists.cold[is_scored])),
            n_skipped=len(self.evaluated_user_indices) - len(rows),
            n_without_relevant=int(np.count_nonzero(has_test_event)) - len(self.evaluated_user_indices),
            n_cold_users=int(np.count_nonzero(has_test_event & (data.user_counts[self.user_indices] == 0))),
            n_cold_items=int(np.count_nonzero(is_cold_item)),
            n_repeats_dropped=self.n_repeats_dropped,
        )

    @cached_property
    def _normalized_features(self) -> tuple[Matrix, Array]:
        assert self.features is not None
        return compute_row_norms(
            "features", as_matrix("features", get_feature_matrix(self.features), FLOAT64), normalize=True
        )[:2]


def find_item_indices(catalogue: Ids, lists: Recommendations) -> Array:
    """Return the items of `lists` as indices into `catalogue`, with -1 for padding and for unknown items."""
    if catalogue is lists.catalogue:
        return lists.top.indices
    indices: Array = np.append(catalogue.find("the lists' items", lists.catalogue), np.int32(-1))[lists.top.indices]
    return indices


def _resolve_relevance_threshold(data: TrainingData, test: Interactions, min_rating: float | None) -> float | None:
    if test.ratings is None:
        if min_rating is not None:
            raise InputError(t"{Argument('min_rating')} requires ratings, and the test data has none")
        return None
    if min_rating is not None:
        return check_number("min_rating", min_rating)
    if data.mean_rating is None and has_ratings(test):
        raise InputError(
            "the test data has ratings but the training data had none",
            hint=t"pass {Argument('min_rating')} to set the relevance threshold",
        )
    return data.positive_threshold

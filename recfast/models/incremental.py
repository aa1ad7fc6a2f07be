"""The base classes of models whose updates approximate a fit, and the policy that bounds their staleness."""

import contextlib
from dataclasses import dataclass, field, replace

import numpy as np

from recfast.errors import DivergenceError, LimitError
from recfast.feedback.merging import find_changed_items
from recfast.feedback.training_data import TrainingData
from recfast.feedback.weighting import Feedback
from recfast.kernels.linalg.matrices import CSRMatrix, pad_rows
from recfast.models.base import Model
from recfast.runtime.validation import Array
from recfast.serving.state import ModelState, StateChanges

# Both thresholds are relative, so the total cost of recomputing is proportional to the number of new events.
REFIT_FRACTION = 0.1  # the model is refitted once this fraction of all pairs has changed
STALE_ITEM_FRACTION = 0.2  # an item's parameters are recomputed once this fraction of its pairs has changed
# A refresh cannot remove the influence of deleted pairs. So an item that loses `STALE_ITEM_FRACTION` of its pairs
# causes a refit, if the loss also reaches both of these.
MIN_LOST_PAIRS = 5
MIN_LOST_FRACTION = 0.05  # of the pairs of the most popular item


@dataclass(frozen=True, eq=False)
class IncrementalState(ModelState):
    """A fitted state that counts the pairs that have changed since its parameters were computed."""

    n_changes: int = field(default=0, kw_only=True)
    item_changes: Array | None = field(default=None, kw_only=True)
    """For each item, the number of changes that its parameters do not reflect; None after a fit."""
    item_gains: Array | None = field(default=None, kw_only=True)
    """For each item, the number of pairs added since the fit, minus the number removed."""

    def has_parameters(self, items: Array) -> Array:
        """Return whether the state has learned parameters for each of `items`, which are in its catalogue."""
        raise NotImplementedError


class IncrementalModel[State: IncrementalState](Model[State]):
    """Refreshes the changed users and stale items in each update, and refits once a tenth of the pairs changed."""

    def _update_state(self, state: State, feedback: Feedback, changes: StateChanges) -> State:
        if _has_rescaled_weights(state.feedback, feedback):
            if (refitted := self._try_refit(state, feedback)) is not None:
                return refitted
            changes = changes._replace(users=np.arange(len(feedback.data.users), dtype=np.int32))
        elif feedback.weighting.min_rating != state.weighting.min_rating:
            was_positive = state.weighting.is_positive(feedback.data.user_items)
            is_positive = feedback.weighting.is_positive(feedback.data.user_items)
            flipped_entries = np.flatnonzero(was_positive != is_positive)
            flipped_users = feedback.data.matrix.indptr.searchsorted(flipped_entries, "right") - 1
            changes = changes._replace(users=np.union1d(changes.users, flipped_users).astype(np.int32))
        old_users = np.where(changes.users < len(state.data.users), changes.users, np.int32(-1))
        before = self._get_training_rows(state.feedback, old_users)
        after = self._get_training_rows(feedback, changes.users)
        items, counts = np.unique(find_changed_items(before, after), return_counts=True)
        n_changes, n_items = state.n_changes + int(counts.sum()), len(feedback.data.catalogue)
        item_changes = _pad_counts(state.item_changes, n_items)
        item_gains = _pad_counts(state.item_gains, n_items)
        item_changes[items] += counts
        np.add.at(item_gains, after.indices, 1)
        np.subtract.at(item_gains, before.indices, 1)
        data = self._get_fitted_data(feedback.data)
        stale_thresholds = STALE_ITEM_FRACTION * data.item_counts[items]
        if len(items) and data.matrix.size:
            min_lost_pairs = max(MIN_LOST_PAIRS, MIN_LOST_FRACTION * data.item_counts.max())
            has_declined = -item_gains[items] >= np.maximum(stale_thresholds, min_lost_pairs)
            needs_refit = n_changes >= REFIT_FRACTION * data.matrix.size or has_declined.any()
            if needs_refit and (refitted := self._try_refit(state, feedback)) is not None:
                return refitted

        is_fitted = items < len(state.data.catalogue)
        is_fitted[is_fitted] = state.has_parameters(items[is_fitted])
        is_stale = (item_changes[items] >= stale_thresholds) | ~is_fitted
        changes = changes._replace(stale_items=items if changes.is_erasure else items[is_stale])
        item_changes[changes.stale_items] = 0
        refreshed = self._refresh_state(state, feedback, changes)
        updated = replace(refreshed, n_changes=n_changes, item_changes=item_changes, item_gains=item_gains)
        updated.reuse_indexes(refreshed)
        return updated

    def _try_refit(self, state: State, feedback: Feedback) -> State | None:
        with contextlib.suppress(LimitError, DivergenceError):  # the next update retries
            return self._refit_state(state, feedback)
        return None

    def _refresh_state(self, state: State, feedback: Feedback, changes: StateChanges) -> State:
        """Return `state` with the changed users and the stale items of `changes` recomputed."""
        raise NotImplementedError

    def _get_fitted_data(self, data: TrainingData) -> TrainingData:
        """Return `data` without the pairs that a fit ignores."""
        return data

    def _refit_state(self, state: State, feedback: Feedback) -> State:
        return self._fit_state(feedback)

    def _get_training_rows(self, feedback: Feedback, users: Array) -> CSRMatrix:
        """Return the rows of `users` in the matrix that a fit reads."""
        return feedback.weighting.compute_weights(feedback.data.user_items[users], decay=False)


def _pad_counts(counts: Array | None, n_items: int) -> Array:
    return pad_rows(np.empty(0, np.int64) if counts is None else counts, n_items)


def _has_rescaled_weights(before: Feedback, after: Feedback) -> bool:
    """Return whether the weights of unchanged pairs may differ: after the first ratings, or a larger type weight."""
    if after.data.user_items.is_rated:
        return not before.data.user_items.is_rated
    return before.weighting.max_type_weight != after.weighting.max_type_weight

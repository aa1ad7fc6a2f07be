"""A weighted mean of several models' scores, each standardized per user."""

import itertools
from collections.abc import Sequence, Set
from dataclasses import replace
from typing import Any

from recfast.data.features.item_features import ItemFeatures
from recfast.errors import InputError, InputTypeError
from recfast.feedback.time_decay import HalfLife
from recfast.feedback.weighting import Feedback
from recfast.models.base import Model, fit_state, get_feature_tables, set_fitted_model, update_state, with_synced_params
from recfast.models.capabilities import Capabilities
from recfast.models.ensemble.hybrid_state import HybridState
from recfast.models.requests import Repeats
from recfast.runtime.progress import open_progress_bar
from recfast.runtime.validation import check_integer, check_number
from recfast.serving.state import StateChanges

MAX_MEMBERS = 64


class Hybrid(Model[HybridState]):
    """Weighted hybrid recommender: the weighted mean of several models' scores, each standardized per user.

    It fits copies of `members`, and does not modify the originals. A member is omitted for a user or an item that it
    cannot score, and the other weights are renormalized; so a new item is ranked by its content score alone. With a
    content member, the weight of the collaborative members increases with an item's number of users.

    Args:
        members: The models. A nested hybrid is replaced by its members, which share its weight.
        weights: One per member; by default equal.
        new_item_slots: The number of entries in each list that are reserved for the best items with few users, if any.
        seed: The random seed of the item sample over which a user's scores are standardized.
        repeats: See `Model`. By default "allow" if any member allows repeats.
        min_rating, half_life, threads: See `Model`. They apply to each member whose value is None.
    """

    def __init__(
        self,
        members: Sequence[Model[Any]],
        weights: Sequence[float] | None = None,
        *,
        new_item_slots: int = 0,
        seed: int = 0,
        min_rating: float | None = None,
        half_life: HalfLife = None,
        repeats: Repeats | None = None,
        threads: int | None = None,
    ) -> None:
        self.members, self.weights = _flatten_members(members, weights)
        if repeats is None:
            repeats = "allow" if any(member.repeats == "allow" for member in members) else "exclude"
        super().__init__(min_rating=min_rating, half_life=half_life, repeats=repeats, threads=threads)
        self.new_item_slots = check_integer("new_item_slots", new_item_slots, 0)
        self.seed = check_integer("seed", seed)

    def with_weights(self, weights: Sequence[float]) -> Hybrid:
        """Return a hybrid with `weights`, one per member. It shares the fitted state of this one, if any."""
        hybrid = self.with_settings(weights=weights)
        if (fitted := self._fitted) is not None:
            set_fitted_model(hybrid, replace(fitted, state=replace(fitted.state, weights=tuple(hybrid.weights))))
        return hybrid

    @property
    def capabilities(self) -> Capabilities:
        """The supported operations and required data, derived from those of `members`."""
        members = [member.capabilities for member in self.members]
        return Capabilities(
            has_similar_items=any(member.has_similar_items for member in itertools.compress(members, self.weights)),
            lists_only_seen_items=all(member.lists_only_seen_items for member in members),
            needs_times=self.half_life is not None or any(member.needs_times for member in members),
            needs_sequences=any(member.needs_sequences for member in members),
        )

    @property
    def _n_reserved_slots(self) -> int:  # type: ignore[override]
        return self.new_item_slots

    def _get_feature_tables(self) -> list[ItemFeatures]:
        return [table for member in self.members for table in get_feature_tables(member)]

    def _fit_state(self, feedback: Feedback) -> HybridState:
        states = []
        with open_progress_bar(len(self.members)) as advance:
            for member in _configure_members(self):
                states.append(fit_state(member, feedback.data))
                advance()
        return HybridState(feedback, tuple(states), tuple(self.weights), self.seed).with_evidence_scales(self.threads)

    def _update_state(self, state: HybridState, feedback: Feedback, changes: StateChanges) -> HybridState:
        pairs = zip(_configure_members(self), state.members, strict=True)
        members = tuple(update_state(member, member_state, feedback.data, changes) for member, member_state in pairs)
        updated = replace(state, feedback=feedback, members=members, evidence_scales=None)
        if state.evidence_scales is None and not len(changes.users):
            return updated
        return updated.with_evidence_scales(self.threads)

    def _build_similarity_state(self, state: HybridState) -> HybridState:
        """Return the blend of the members that have a nonzero weight and support similar items."""
        is_kept = [
            weight and member.capabilities.has_similar_items
            for member, weight in zip(self.members, state.weights, strict=True)
        ]
        members = tuple(
            member.build_similarity_state(self.threads) for member in itertools.compress(state.members, is_kept)
        )
        return replace(state, members=members, weights=tuple(itertools.compress(state.weights, is_kept)))

    def _sync_params(self, state: HybridState) -> None:
        self.members = [with_synced_params(*pair) for pair in zip(self.members, state.members, strict=True)]


def _configure_members(hybrid: Hybrid) -> list[Model[Any]]:
    """Return copies of the members of `hybrid`, with its shared hyperparameters where a member's value is None."""
    shared = {name: getattr(hybrid, name) for name in ("min_rating", "half_life", "threads")}
    return [
        member.with_settings(**{name: value for name, value in shared.items() if getattr(member, name) is None})
        for member in hybrid.members
    ]


def _flatten_members(
    members: Sequence[Model[Any]], weights: Sequence[float] | None
) -> tuple[list[Model[Any]], list[float]]:
    if not isinstance(members, list | tuple) or not all(isinstance(member, Model) for member in members):
        raise InputTypeError(f"members must be a list of recfast models, not {members!r:.200}")
    if weights is not None and (
        hasattr(weights, "keys")
        or isinstance(weights, Set)
        or not hasattr(weights, "__len__")
        or len(weights) != len(members)
    ):
        raise InputError(f"weights must list one number for each of the {len(members)} members, not {weights!r}")
    flattened: list[tuple[Model[Any], float]] = []
    for member, raw_weight in zip(members, [1.0] * len(members) if weights is None else weights, strict=True):
        weight = check_number("weights", raw_weight, at_least=0)
        if isinstance(member, Hybrid):
            nested_weights = (weight * nested_weight / sum(member.weights) for nested_weight in member.weights)
            flattened += zip(_configure_members(member), nested_weights, strict=True)
        else:
            flattened.append((member.with_settings(), weight))
    if not 0 < len(flattened) <= MAX_MEMBERS:
        raise InputError(f"a hybrid needs from 1 to {MAX_MEMBERS} members, not {len(flattened)}")
    if not any(weight for _, weight in flattened):
        raise InputError(f"a hybrid needs weights that are not all zero, not {weights!r}")
    return [member for member, _ in flattened], [weight for _, weight in flattened]

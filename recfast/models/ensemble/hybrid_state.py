"""The fitted state of `Hybrid`, which standardizes and combines its members' scores."""

import itertools
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from recfast.errors import InputError
from recfast.feedback.training_data import TrainingData
from recfast.feedback.weighting import Feedback
from recfast.kernels.random import LCG
from recfast.kernels.search.item_vectors import (
    Blend,
    DenseColumns,
    ItemVectors,
    StackedQueries,
    get_parts,
    scatter_queries,
    take_items,
)
from recfast.kernels.search.layouts.tiled import MemberLayout, PartLayouts
from recfast.kernels.search.retriever import Retriever
from recfast.kernels.search.two_stage import build_blend_retriever
from recfast.models.ensemble.evidence import compute_evidence_scales, compute_evidence_weights, find_new_items
from recfast.runtime.validation import Array
from recfast.serving.queries import QueryBatch
from recfast.serving.state import Contributions, ModelState, Queries

SAMPLE_SIZE = 2048
MIN_RELATIVE_STD = 1e-6  # relative to the mean; a smaller standard deviation is rounding error


@dataclass(frozen=True, eq=False)
class HybridState(ModelState):
    """score = sum(weight x (member score - mean) / std) / sum(weight), over the members that have a score."""

    members: tuple[ModelState, ...]
    weights: tuple[float, ...]
    seed: int
    evidence_scales: Array | None = None
    """For each item, the number of users at which a collaborative member has half its weight. None in version 1."""

    def __post_init__(self) -> None:
        shapes = {member.data.matrix.shape for member in self.members}
        if shapes != {self.data.matrix.shape} or len(self.weights) != len(self.members):
            raise InputError("members must each have a weight, and the same users and catalogue as the hybrid")
        if self.evidence_scales is not None and self.evidence_scales.shape != (len(self.data.catalogue),):
            raise InputError(f"evidence_scales must have one value per item, not {self.evidence_scales.shape}")

    def with_evidence_scales(self, threads: int | None) -> HybridState:
        """Return this state with `evidence_scales` computed from its data and its content members."""
        counts = self.data.item_counts[:-1]
        scales = np.zeros(len(counts), np.float32)
        for member in self.members:
            if member.feature_vectors is not None:
                scales = np.maximum(scales, compute_evidence_scales(member.feature_vectors, counts, threads))
        return replace(self, evidence_scales=scales)

    @cached_property
    def retriever(self) -> Retriever:
        """The index over the blend of the members' item vectors."""
        members = [member.retriever for member in self.members]
        blend = Blend(tuple(member.items for member in members), self._item_weights)
        return build_blend_retriever(blend, members, self._part_layouts)

    def reuse_indexes(self, previous: Self) -> None:
        """Take the layouts and the item samples of the members whose item vectors did not change."""
        pairs = enumerate(zip(self.members, previous.members, strict=True))
        kept = {index: old.retriever for index, (new, old) in pairs if _has_same_retriever(new, old)}
        parts = [part for member in kept.values() for part in get_parts(member.items.vectors)]  # type: ignore[arg-type]
        vars(self)["_part_layouts"] = previous._part_layouts.select_parts(parts)
        self._samples.update({index: previous._samples[index] for index in kept if index in previous._samples})

    @cached_property
    def is_new_item(self) -> Array:
        """Whether each item has few users."""
        if self.evidence_scales is None:
            return ~self.data.is_trained
        return find_new_items(self.data.item_counts[:-1], self.evidence_scales)

    def select_users(self, data: TrainingData, users: Array) -> Self:
        """Select `users` from each member."""
        members = tuple(member.select_users(data, users) for member in self.members)
        return replace(self, feedback=Feedback(data, self.weighting), members=members)

    def encode_queries(self, batch: QueryBatch, threads: int | None) -> Queries:
        """Return the members' queries, stacked with each one's scale, shift and weight."""
        if batch.item_indices is not None:  # every member reads an item as a basket of that item
            batch = QueryBatch(batch.get_user_items(), None if self.data.sequences is None else batch.get_sequences())
        return self._combine_queries([member.encode_queries(batch, threads) for member in self.members], threads)

    def explain(self, user: int, item: int, threads: int | None) -> Contributions:
        """Return each member's terms, scaled like its score, and one term for the subtracted means."""
        batch = QueryBatch.from_users(self.data, np.array([user], np.int32))
        member_queries = [member.encode_queries(batch, threads) for member in self.members]
        vectors = self._combine_queries(member_queries, threads).vectors
        assert isinstance(vectors, StackedQueries)
        coefficients = vectors.components[-1][0].astype(np.float64)
        scoreable_masks = (member.retriever.items.scoreable for member in self.members)
        coefficients[:, 2] *= [mask is None or mask[item] for mask in scoreable_masks]
        coefficients[:, 2] *= [1 if weights is None else weights[item] for weights in self._item_weights]
        items: Any = Counter()
        features: Any = Counter()
        other: Any = Counter()
        exact = True
        for member, queries, row in zip(self.members, member_queries, coefficients.tolist(), strict=True):
            scale, shift, weight = row
            if not weight:
                continue
            terms, fraction = member.explain(user, item, threads), weight / coefficients[:, 2].sum()
            item_terms = dict(zip(terms.items.tolist(), terms.values.tolist(), strict=True))
            for total, part in ((items, item_terms), (features, terms.features), (other, terms.other)):
                total.update({key: float(fraction * scale * value) for key, value in part.items()})
            # A shift of all of a user's scores is in the member's terms, but not in the blend.
            query_shift = 0 if queries.shifts is None else queries.shifts[0]
            other["less the members' means"] += float(fraction * (shift - scale * query_shift))
            exact &= terms.exact
        return Contributions(np.fromiter(items, np.int32), np.fromiter(items.values(), float), exact, features, other)

    def _combine_queries(self, member_queries: list[Queries], threads: int | None) -> Queries:
        moments = np.zeros((2, len(member_queries[0].is_warm), len(member_queries)))
        for index, queries in enumerate(member_queries):
            sample = self._samples.get(index) or self._build_sample(index)
            moments[:, :, index].T[queries.is_warm] = sample.compute_moments(queries.vectors, threads)
        (mean, std), (relative_weights, is_personalized) = moments, self._member_roles
        has_variance = std > MIN_RELATIVE_STD * np.abs(mean) + 1e-30
        std[~has_variance] = np.inf
        coefficients = np.empty((*std.shape, 3), np.float32)  # the scale, shift and weight of each member
        coefficients[..., 0], coefficients[..., 1] = 1 / std, -mean / std
        coefficients[..., 2] = has_variance * relative_weights
        is_warm = has_variance @ is_personalized
        components = (scatter_queries(queries.vectors, queries.is_warm) for queries in member_queries)
        return Queries.from_all_rows(is_warm, StackedQueries((*components, coefficients)))

    @cached_property
    def _member_roles(self) -> tuple[Array, Array]:
        """Each member's weight relative to the largest, and whether its scores make a query warm.

        A query that only popularity can score is cold, unless the hybrid has no personalized member.
        """
        weights = (np.array(self.weights) / max(self.weights)).astype(np.float32)
        is_personalized = (weights > 0) & [member.IS_PERSONALIZED for member in self.members]
        return weights, is_personalized if is_personalized.any() else weights > 0

    @cached_property
    def _item_weights(self) -> tuple[Array | None, ...]:
        """For each member, the per-item multiplier of its weight; None means 1.

        A collaborative score is unreliable for an item with few users, so the content score replaces it.
        """
        is_content = [member.feature_vectors is not None for member in self.members]
        if self.evidence_scales is None or not any(itertools.compress(self.weights, is_content)):
            return (None,) * len(self.members)
        weights = compute_evidence_weights(self.data.item_counts[:-1], self.evidence_scales)
        pairs = zip(self.members, is_content, strict=True)
        return tuple(None if content or not member.IS_PERSONALIZED else weights for member, content in pairs)

    @cached_property
    def _part_layouts(self) -> PartLayouts:
        return PartLayouts()

    @cached_property
    def _samples(self) -> dict[int, MemberLayout]:
        return {}

    def _build_sample(self, index: int) -> MemberLayout:
        """Cache and return the vectors of member `index` for a seeded sample of the items that it can score.

        Where most scores are zero, a sample could miss the nonzero ones; and dense columns are too large to copy from.
        The moments of those members are computed over all items.
        """
        vectors, scoreable, positive_only = items = self.members[index].retriever.items
        if not positive_only and not isinstance(get_parts(vectors)[0], DenseColumns):  # type: ignore[arg-type]
            candidates = np.arange(len(self.data.catalogue)) if scoreable is None else np.flatnonzero(scoreable)
            sampled_items = np.sort(candidates[LCG(self.seed).permutation(len(candidates))[:SAMPLE_SIZE]])
            items = ItemVectors(take_items(vectors, sampled_items))
        sample = self._samples[index] = MemberLayout(items, None)
        return sample


def _has_same_retriever(first: ModelState, second: ModelState) -> bool:
    return "retriever" in vars(first) and first.retriever is vars(second).get("retriever")

"""Candidate scoring: score every item, then look up the candidates."""

import math
from itertools import zip_longest
from typing import Any

import numpy as np

from recfast.kernels.linalg.matrices import CSRMatrix
from recfast.kernels.search.item_vectors import (
    Blend,
    DenseColumns,
    ItemVectors,
    Postings,
    QueryVectors,
    ScoreSum,
    count_items,
)
from recfast.reference.linalg.vectors import Vector, compute_dot_product, to_row_vectors
from recfast.reference.search.blend import blend_scores


def score_candidates(
    items: ItemVectors, queries: QueryVectors, candidates: CSRMatrix, threads: int | None = None
) -> list[float]:
    """Return one score per entry of `candidates`, as `kernels.search.candidates.score_candidates` does."""
    scores = []
    for row in range(len(candidates)):
        item_scores = {
            item: score
            for item, score in _score_items(items.vectors, queries[row : row + 1]).items()
            if (items.scoreable is None or items.scoreable[item]) and (score > 0 or not items.positive_only)
        }
        row_items = candidates.indices[candidates.indptr[row] : candidates.indptr[row + 1]].tolist()
        scores += [item_scores.get(item, math.nan) for item in row_items]
    return scores


def _score_items(vectors: Any, query: Any) -> dict[int, float]:
    """Return the score of each item for the one row of `query`. A blend omits the items that no member returns."""
    if isinstance(vectors, Blend):
        *member_queries, mix = query.components
        scores, factors = [], []
        for member, item_weights, member_query in zip_longest(vectors.members, vectors.item_weights, member_queries):
            scores.append(list(_score_items(member.vectors, member_query).values()))
            mask = np.ones(count_items(vectors)) if member.scoreable is None else member.scoreable
            factors.append((mask * (1.0 if item_weights is None else item_weights)).tolist())
        return blend_scores(scores, factors, [member.positive_only for member in vectors.members], mix[0].tolist())
    if isinstance(vectors, ScoreSum):
        first, second = map(_score_items, vectors, query.components, strict=True)
        return {item: first[item] + second[item] for item in first}
    [query_vector] = _list_vectors(query)
    return {item: compute_dot_product(vector, query_vector) for item, vector in enumerate(_list_vectors(vectors))}


def _list_vectors(part: Any) -> list[Vector]:
    """Return one vector per item of a score part, or per row of a query matrix."""
    if isinstance(part, DenseColumns):
        columns = dict(zip(part.items.tolist(), to_row_vectors(part.rows.T), strict=True))
        return [columns.get(item, {}) for item in range(part.n_items)]
    if isinstance(part, Postings):
        return to_row_vectors(part.rows.to_scipy().T)
    return to_row_vectors(part.to_scipy() if isinstance(part, CSRMatrix) else part)

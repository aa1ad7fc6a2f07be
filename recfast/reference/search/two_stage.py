"""Two-stage search of a sparse plus low-rank score: score every item, then restrict to the candidates."""

from typing import Any

import numpy as np


def search_graph(
    neighbors: Any, basis: Any, popularity: Any, history: Any, projection: Any, eligible: Any, n_candidates: int, k: int
) -> dict[int, float]:
    """Compute `GraphRetriever.search` for one query, from dense arrays. Return the scores by item, in rank order."""

    def rank_items(scores: Any, is_listed: Any) -> list[int]:
        return sorted(np.flatnonzero(eligible & is_listed).tolist(), key=lambda item: -scores[item])

    sparse_scores = history @ neighbors
    reached = rank_items(sparse_scores, sparse_scores > 0)
    second_hop = sparse_scores[reached[:10]] @ neighbors[reached[:10]]
    order = dict.fromkeys([*reached, *rank_items(second_hop, second_hop > 0), *rank_items(popularity, True)])
    candidates, scores = list(order)[: max(n_candidates, 4 * k)], sparse_scores + basis @ projection
    return {item: float(scores[item]) for item in rank_items(scores, np.isin(range(len(scores)), candidates))[:k]}

"""Group limits and diversity: greedy selection from a full ranking, one pool of eligible items at a time."""

from collections.abc import Callable, Sequence


def select_items(
    ranking: Sequence[tuple[int, float]],
    k: int,
    pool_size: int,
    groups_by_item: Sequence[Sequence[int]],
    limits: Sequence[int],
    diversity: float,
    similarity: Callable[[int, int], float],
) -> list[int]:
    """Compute `extend_lists` for one query's `ranking`: (item, score) pairs by descending score."""
    selected: list[int] = []

    def is_eligible(item: int) -> bool:
        within_limits = (
            sum(group in groups_by_item[other] for other in selected) < limits[group] for group in groups_by_item[item]
        )
        return item not in selected and all(within_limits)

    while len(selected) < k and (pool := [entry for entry in ranking if is_eligible(entry[0])][:pool_size]):
        high, low = pool[0][1], pool[-1][1]
        while len(selected) < k and (pool := [entry for entry in pool if is_eligible(entry[0])]):
            values = [
                (1 - diversity) * ((score - low) / (high - low) if high > low else 0)
                - diversity * max([0, *(similarity(other, item) for other in selected)])
                for item, score in pool
            ]
            selected.append(pool[values.index(max(values))][0])
    return selected

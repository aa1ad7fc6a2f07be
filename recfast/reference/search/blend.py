"""Blends: score every item under every member, then take weighted means."""

import statistics
from collections.abc import Sequence


def blend_scores(
    scores: Sequence[Sequence[float]],
    scoreable: Sequence[Sequence[float]],
    positive_only: Sequence[bool],
    mix: Sequence[Sequence[float]],
) -> dict[int, float]:
    """Compute the scores of `TiledLayout` for one query, for each item that may be returned.

    Each argument has one entry per member.

    Args:
        scores: The member's score for each item.
        scoreable: The multiplier on its weight for each item; 0 if it cannot score the item.
        positive_only: Whether it returns only items that score above zero.
        mix: Its scale, shift and weight.
    """
    blended = {}
    for item in range(len(scores[0])):
        active_members = [member for member, (_, _, weight) in enumerate(mix) if weight and scoreable[member][item]]
        if any(scores[member][item] > 0 or not positive_only[member] for member in active_members):
            standardized = [scores[member][item] * mix[member][0] + mix[member][1] for member in active_members]
            blended[item] = statistics.fmean(
                standardized, [mix[member][2] * scoreable[member][item] for member in active_members]
            )
    return blended


def compute_moments(scores: Sequence[float], scoreable: Sequence[bool]) -> tuple[float, float]:
    """Compute `MemberLayout.compute_moments` for one query."""
    kept = [score for score, is_scoreable in zip(scores, scoreable, strict=True) if is_scoreable] or [0.0]
    return statistics.fmean(kept), statistics.pstdev(kept)

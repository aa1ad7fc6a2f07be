"""Sample users' histories and recommendations, for qualitative review."""

from typing import NamedTuple

import numpy as np

from recfast.data.ids import Id
from recfast.data.interactions import Interactions
from recfast.data.pairs import aggregate_events, drop_ignored_events
from recfast.evaluation.comparison.breakdowns import USER_GROUPS, Breakdowns
from recfast.feedback.weighting import is_positive_rating
from recfast.kernels.random import LCG
from recfast.serving.results import Recommendations

SAMPLE_USER_COUNTS = {"light": 2, "heavy": 1, "cold": 1}
MAX_SAMPLE_ITEMS = 10


class UserSample(NamedTuple):
    """One user's history and recommendations. Each item is its title, or its id if it has none."""

    user: Id
    group: str
    n_items: int
    positive_items: list[str]
    """In descending order of timestamp, if there are timestamps."""
    lists: dict[str, list[tuple[str, bool]]]
    """Each model's items, and whether each is a hit."""


def sample_users(
    breakdowns: Breakdowns, train: Interactions, lists: dict[str, Recommendations], seed: int
) -> list[UserSample]:
    """Sample users at random from each user group, independently of their `lists`."""
    ground_truth = breakdowns.ground_truth

    def get_labels(items: list[Id]) -> list[str]:
        titles = [""] * len(items) if ground_truth.features is None else ground_truth.features.titles_of(items)
        return [title or str(item) for item, title in zip(items, titles, strict=True)]

    samples, order = [], LCG(seed).permutation(len(ground_truth.users))
    for group, count in SAMPLE_USER_COUNTS.items():
        for row in order[breakdowns.user_groups[order] == USER_GROUPS.index(group)][:count]:
            user = ground_truth.users[row]
            relevant = ground_truth.relevant[ground_truth.evaluated_user_indices[row : row + 1]].indices
            relevant_ids = set(ground_truth.test.catalogue[relevant])
            top_items = {name: model_lists[user][:MAX_SAMPLE_ITEMS] for name, model_lists in lists.items()}
            labeled_hits = {
                name: list(zip(get_labels(items), map(relevant_ids.__contains__, items), strict=True))
                for name, items in top_items.items()
            }
            positive_items = _find_latest_positive_items(
                train.filter(users=[user]), ground_truth.training_data.positive_threshold
            )
            samples.append(
                UserSample(user, group, int(breakdowns.history_sizes[row]), get_labels(positive_items), labeled_hits)
            )
    return samples


def _find_latest_positive_items(events: Interactions, min_rating: float | None) -> list[Id]:
    pairs, times, _ = aggregate_events(drop_ignored_events(events), 1)
    is_positive = pairs.data > 0 if events.ratings is None else is_positive_rating(pairs.data, min_rating)
    order = np.arange(pairs.size) if times is None else np.argsort(times, kind="stable")[::-1]
    positive_items: list[Id] = events.catalogue[pairs.indices[order[is_positive[order]][:MAX_SAMPLE_ITEMS]]]
    return positive_items

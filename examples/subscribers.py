"""Compare content-based and popularity models on the simulated subscribers, and rank a new item without refitting.

Popularity has the higher hit rate, but covers 9 of the 24 services and never recommends a new one.
"""

from collections import Counter
from itertools import combinations
from pprint import pprint
from statistics import mean

import numpy as np

import recfast as rf

DATASET = rf.datasets.subscribers()
TRAIN, TEST = rf.split.leave_last_out(DATASET.interactions)
AREA_BY_ITEM = dict(zip(DATASET.items["item"], DATASET.items["area"], strict=True))
NEW_ITEM = "mobile_meter_reading"
NEW_ITEM_ROW = {
    "item": [NEW_ITEM],
    "area": ["metering"],
    "channel": ["online"],
    "paid": [0],
    "commitment": [0],
    "appointment": [0],
}


def compute_ranking_metrics(model: rf.Model) -> dict[str, float]:
    """Return the accuracy and diversity of `model`, over the subscribers with a held-out event."""
    report = rf.evaluate(model.fit(TRAIN), TEST, k=[3, 5], features=DATASET.features)
    recommendations = model.recommend(k=5, cold="skip")
    cold_users = set(TRAIN.users) - set(TRAIN.users[TRAIN.user_index])
    return {
        "held out": report.n_users,
        "get a list": sum(len(items) > 0 for items in recommendations.values()),
        "entries for those without events": sum(len(recommendations[user]) for user in cold_users),
        "hit rate at 3": report["hit_rate@3"],
        "hit rate at 5": report["hit_rate@5"],
        "distinct items": round(report["coverage@5"] * TRAIN.n_items),
        "intra-list similarity": report["intra_list_similarity@5"],
        "top area fraction": compute_top_area_fraction([recommendations[user] for user in report.users]),
    }


def compute_top_area_fraction(rankings: list[list[str]]) -> float:
    """Return the mean fraction of each of `rankings` that belongs to its most frequent area."""
    return mean(max(Counter(AREA_BY_ITEM[item] for item in items).values()) / len(items) for items in rankings)


def compute_new_item_metrics(rankings: list[list[str]]) -> dict[str, float]:
    """Return statistics of the new item's rank in the full `rankings`."""
    ranks = np.array([items.index(NEW_ITEM) + 1 for items in rankings if items])
    return {
        "in top 5": int(sum(ranks <= 5)),
        "in top 10": int(sum(ranks <= 10)),
        "mean position": float(ranks.mean()),
    }


def content_with_new_item(dtype: type = np.float32) -> dict[str, float]:
    """Add the new item to a fitted content-based model, and return its rank statistics."""
    model = rf.ContentBased(DATASET.features, dtype=dtype).fit(TRAIN).add_items(NEW_ITEM_ROW)
    return compute_new_item_metrics(list(model.recommend(k=25, cold="skip").values()))


def popularity_ranks_new_item_last() -> bool:
    """Return whether popularity ranks the new item last. It has no events and the highest index."""
    model = rf.Popularity().fit(TRAIN.with_catalogue([*TRAIN.catalogue, NEW_ITEM]))
    return all(items[-1] == NEW_ITEM for items in model.recommend(k=25).values())


def compute_reference_metrics() -> dict[str, float]:
    """Return the content-based metrics from the pure-Python reference implementations.

    Binary features produce many ties, and rounding breaks a few of them, so the last digits depend on the order
    of operations. The reference order is fixed: float64, from left to right.
    """
    features = DATASET.features.extended(NEW_ITEM_ROW)
    vectors = rf.reference.accumulate_profiles(np.eye(len(features)), features.matrix.toarray())  # L2-normalized
    seen = TRAIN.with_catalogue(features.ids).to_sparse()
    profiles = rf.reference.accumulate_profiles(seen, vectors)
    top = rf.reference.top_k(profiles, vectors, 25, "dot", exclude=seen)
    rankings = [row[:count].tolist() for row, count in zip(top.indices, top.counts, strict=True)]

    test_rankings = [
        [item for item in rankings[user] if features.ids[item] != NEW_ITEM][:5] for user in TEST.user_index
    ]
    return {
        "hit rate at 3": mean(
            int(item) in items[:3] for item, items in zip(TEST.item_index, test_rankings, strict=True)
        ),
        "hit rate at 5": mean(int(item) in items for item, items in zip(TEST.item_index, test_rankings, strict=True)),
        "intra-list similarity": mean(
            float(vectors[a] @ vectors[b]) for items in test_rankings for a, b in combinations(items, 2)
        ),
        "top area fraction": compute_top_area_fraction([features.ids[items] for items in test_rankings]),
    } | compute_new_item_metrics(
        [features.ids[items] for items, profile in zip(rankings, profiles, strict=True) if profile.any()]
    )


if __name__ == "__main__":
    data = DATASET.interactions
    print(f"{len(data)} events, sparsity {1 - len(data) / (data.n_users * data.n_items):.4f}")
    metrics = {
        "content": compute_ranking_metrics(rf.ContentBased(DATASET.features)),
        "popularity": compute_ranking_metrics(rf.Popularity()),
        "new item, by content": content_with_new_item(),
        "new item is last by popularity": popularity_ranks_new_item_last(),
        "content, through the reference": compute_reference_metrics(),
    }
    pprint(metrics, sort_dicts=False)

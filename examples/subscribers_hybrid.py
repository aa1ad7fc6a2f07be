"""On the simulated subscribers, compare a hybrid with its members, and vary the neighbor count of kNN."""

from pprint import pprint
from typing import Any

from subscribers import DATASET, NEW_ITEM, NEW_ITEM_ROW, TEST, TRAIN

import recfast as rf


def compute_metrics(model: rf.Model[Any]) -> dict[str, float]:
    """Return the hit rate, item coverage and user coverage of `model` at 5, and its exposure of a new item."""
    report = rf.evaluate(model.fit(TRAIN, items=DATASET.features), TEST, k=5)
    recommendations = model.add_items(NEW_ITEM_ROW).recommend(k=5)
    return {
        "hit rate at 5": round(report["hit_rate@5"], 4),
        "distinct items": round(report["coverage@5"] * TRAIN.n_items),
        "served": sum(len(items) == 5 for items in recommendations.values()),
        "new item in the top 10": sum(NEW_ITEM in items for items in model.recommend(k=10).values()),
    }


def select_hybrid() -> rf.Hybrid:
    """Return the blend with the best validation hit rate, among those with more item coverage than popularity."""
    train, valid = rf.split.leave_last_out(TRAIN)
    blend = rf.Hybrid([rf.Popularity(), rf.ContentBased(DATASET.features)]).fit(train)
    reports = {weight: rf.evaluate(blend.with_weights([1, weight]), valid, k=5) for weight in (0, 0.1, 0.25, 0.5, 1)}
    eligible_weights = [weight for weight in reports if reports[weight]["coverage@5"] > reports[0]["coverage@5"]]
    return blend.with_settings(weights=[1, max(eligible_weights, key=lambda weight: reports[weight]["hit_rate@5"])])


def compute_results() -> dict[str, Any]:
    """Return each model's metrics, and kNN's hit rate and fallback user count for each neighbor count."""
    models = {"popularity": rf.Popularity(), "content": rf.ContentBased(DATASET.features), "hybrid": select_hybrid()}
    result: dict[str, Any] = {name: compute_metrics(model) for name, model in models.items()}
    for model_class in (rf.UserKNN, rf.ItemKNN):
        reports = {
            n_neighbors: rf.evaluate(model_class(n_neighbors).fit(TRAIN), TEST, k=5)
            for n_neighbors in (1, 3, 10, 30, 100)
        }
        result[model_class.__name__] = {
            n_neighbors: {"hit rate at 5": round(report["hit_rate@5"], 4), "without neighbours": report.n_fallback}
            for n_neighbors, report in reports.items()
        }
    return result


if __name__ == "__main__":
    pprint(compute_results(), sort_dicts=False, width=120)

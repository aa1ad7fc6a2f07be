"""Measure the effect of the hybrid's evidence weights on a new item's exposure and on validation accuracy."""

from dataclasses import replace

import numpy as np

import recfast as rf
from bench import real
from recfast.models.base import set_fitted_model
from recfast.models.ensemble.defaults import build_default_hybrid
from recfast.models.requests import get_fitted_model

SALE_COUNTS = (0, 1, 5, 20, 50)


def remove_evidence_weights(model: rf.Hybrid) -> rf.Hybrid:
    """Return a copy of `model` in which one interaction gives an item each member's full weight."""
    unweighted, fitted = model.with_settings(), get_fitted_model(model)
    set_fitted_model(unweighted, replace(fitted, state=replace(fitted.state, evidence_scales=None)))
    return unweighted


def count_new_item_recommendations() -> None:
    """Duplicate Online Retail's most popular item, add sales to random users, and count the top 10s that contain it."""
    events, features = (
        rf.read_interactions(real.DATA_DIRECTORY / "online-retail/*.csv"),
        real.load_features("online-retail"),
    )
    model = build_default_hybrid(features).fit(events)
    top_item = features.ids.position(rf.Popularity().fit(events).recommend_for([], 1)[0])
    new_features = rf.ItemFeatures.from_matrix(features.matrix[[top_item]], ["new"])
    buyers, counts = np.random.default_rng(0).permutation(events.users.values), []
    for n_sales in SALE_COUNTS:
        sales = rf.Interactions.from_arrays(buyers[:n_sales], ["new"] * n_sales)
        updated = model.with_weights(model.weights).update(sales, new_features)
        index = updated.catalogue.position("new")
        variants = updated, remove_evidence_weights(updated)
        counts.append([int(np.count_nonzero(variant.recommend().top.indices == index)) for variant in variants])
    print(f"lists with {SALE_COUNTS} sales, with and without the weights:", *np.transpose(counts))


def compare_accuracy() -> None:
    """Print nDCG@20 with and without the weights."""
    for name, allow_repeats in [*((name, False) for name in real.RANKING_DATASETS[:5]), ("online-retail", True)]:
        train, valid = real.load_validation_split(name)
        model = build_default_hybrid(real.load_features(name), allow_repeats).fit(train)
        scores = [rf.evaluate(variant, valid, 20)["ndcg@20"] for variant in (model, remove_evidence_weights(model))]
        print(f"{name}, {allow_repeats=}: {scores[0]:.4f} against {scores[1]:.4f} ({scores[0] / scores[1] - 1:+.1%})")


if __name__ == "__main__":
    count_new_item_recommendations()
    compare_accuracy()

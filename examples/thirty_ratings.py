"""On thirty ratings, fit a factorization that overfits, and a content profile with negative feedback.

The factorization has a higher test RMSE than the global mean.
"""

import math
from pprint import pprint
from typing import Any

import numpy as np

import recfast as rf

TRAIN = {
    0: {"A": 5, "C": 1, "E": 3, "G": 4},
    1: {"B": 5, "D": 1, "F": 3, "H": 2},
    2: {"A": 1, "C": 5, "E": 2, "H": 4},
    3: {"B": 1, "D": 5, "F": 2, "G": 3},
    4: {"A": 3, "D": 2, "F": 5, "G": 2},
    5: {"B": 3, "C": 2, "E": 5, "H": 4},
}
HELD_OUT = {0: {"B": 5}, 1: {"A": 4}, 2: {"D": 4}, 3: {"C": 5}, 4: {"E": 4}, 5: {"F": 5}}
FEATURES = {
    "A": [1, 0, 0],
    "B": [1, 0, 0],
    "C": [0, 1, 0],
    "D": [0, 1, 0],
    "E": [0, 0, 1],
    "F": [0, 0, 1],
    "G": [1, 1, 0],
    "H": [0, 1, 1],
    "NEW": [1, 0, 1],
}


def to_columns(ratings: dict[int, dict[str, int]]) -> list[tuple[Any, ...]]:
    """Convert `ratings` to columns of users, items and rating values."""
    return list(zip(*((user, *pair) for user, rated in ratings.items() for pair in rated.items()), strict=True))


def compute_results() -> dict[str, Any]:
    """Fit the baselines, the factorization and the content-based model, and return their results."""
    train, held_out = (rf.Interactions.from_arrays(*to_columns(part)) for part in (TRAIN, HELD_OUT))
    rng = np.random.default_rng(7)
    initial_factors = rng.normal(0, 0.1, (6, 2)), rng.normal(0, 0.1, (8, 2))
    factorization = rf.BiasedMF(
        factors=2,
        epochs=2000,
        solver="full_batch",
        learning_rate=0.05,
        regularization=0.02,
        clip=False,
        dtype=np.float64,
    ).fit(train, initial_factors=initial_factors)
    models = {
        "global mean": rf.Popularity("rating", damping=math.inf).fit(train),
        "item mean": rf.Popularity("rating").fit(train),
        "factorisation": factorization,
    }
    features = rf.ItemFeatures.from_matrix(list(FEATURES.values()), list(FEATURES))
    content = rf.ContentBased(features, "centered", normalize_items=False, dtype=np.float64).fit(train)

    def rank_items(model: rf.Model) -> dict[str, float]:
        recommendations = model.recommend(0, k=9)
        return dict(zip(recommendations[0], recommendations.scores(0), strict=True))

    return {
        "first loss": factorization.loss_history[0],
        "last loss": factorization.loss_history[-1],
        "rmse": {name: rf.evaluate(model, held_out)["rmse"] for name, model in models.items()},
        "predictions": {name: model.predict(*to_columns(HELD_OUT)[:2]).tolist() for name, model in models.items()},
        "user 0 by factorisation": rank_items(factorization),
        "user 0's profile": content.profiles(0, normalize=False)[0].tolist(),
        "user 0 by content": rank_items(content),
        "a new user by content": content.recommend(99, cold="skip")[99],
        "a new user by item means": models["item mean"].recommend(99)[99],
    }


if __name__ == "__main__":
    pprint(compute_results(), sort_dicts=False)

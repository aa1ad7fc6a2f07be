"""Model factories and data for the contract suite in models/contract. Add every new model to `MODELS`."""

import numpy as np
import pytest
from scipy import sparse

import recfast as rf

from support import X, build_random_features, generate_rated_events

MODELS = {
    "popularity": lambda data, **params: rf.Popularity(**params),
    "mean rating": lambda data, **params: rf.Popularity("rating", **params),
    "buy again": lambda data, **params: rf.BuyAgain(**params),
    "dense content": lambda data, **params: rf.ContentBased(build_random_features(data.catalogue), **params),
    "sparse content": lambda data, **params: rf.ContentBased(
        build_random_features(data.catalogue, sparse.csr_array), "rating", **params
    ),
    "biased MF": lambda data, **params: rf.BiasedMF(factors=5, **params),
    "biases only": lambda data, **params: rf.BiasedMF(factors=0, **params),
    "item kNN": lambda data, **params: rf.ItemKNN(**params),
    "user kNN": lambda data, **params: rf.UserKNN(**params),
    "ALS": lambda data, **params: rf.ALS(5, regularization=1, **params),
    "BPR": lambda data, **params: rf.BPR(5, **params),
    "EASE": lambda data, **params: rf.EASE(10, **params),
    "graph filter": lambda data, **params: rf.GraphFilter(**params),
    "hybrid": lambda data, **params: rf.Hybrid(
        [rf.EASE(10), rf.ItemKNN(5), MODELS["dense content"](data), rf.Popularity()], [2, 1, 1, 0.5], **params
    ),
    "factor hybrid": lambda data, **params: rf.Hybrid(
        [rf.BiasedMF(3), rf.ALS(4, regularization=1), MODELS["sparse content"](data)], **params
    ),
}
NON_PERSONALIZED = {"popularity", "mean rating"}
SEEN_ITEMS_ONLY = {"buy again"}
REQUIRES_RATINGS = {"mean rating", "sparse content", "biased MF", "biases only", "factor hybrid"}
WITHOUT_SIMILAR_USERS = NON_PERSONALIZED | {"biases only"}
WITHOUT_SIMILAR_ITEMS = WITHOUT_SIMILAR_USERS | SEEN_ITEMS_ONLY
APPROXIMATELY_EXPLAINED = {"biased MF", "biases only", "ALS", "BPR", "factor hybrid"}
WITH_USER_STATE = APPROXIMATELY_EXPLAINED | {"user kNN"}  # the others encode each query from a history
CONTENT = {"dense content", "sparse content"}
WITH_FEATURES = CONTENT | {"hybrid", "factor hybrid"}
UPDATE_EQUALS_REFIT = NON_PERSONALIZED | SEEN_ITEMS_ONLY | CONTENT

SMALL_DATA = rf.Interactions.from_sparse(sparse.csr_array(X), "ratings")
EVENTS = generate_rated_events()
DATA = rf.Interactions.from_arrays(**EVENTS)
AMOUNTS = np.random.default_rng(0).geometric(0.5, (40, 25)) * (np.random.default_rng(1).random((40, 25)) < 0.3)
DAMPED_AMOUNTS = 2 * AMOUNTS / (1 + AMOUNTS)
PURCHASES = rf.Interactions.from_sparse(sparse.csr_array(AMOUNTS))


def build_item_table(numbers):
    """Return item table columns for the item `numbers`. Most items belong to family "f0"."""
    return {
        "id": [f"i{number:03}" for number in numbers],
        "title": [f"Item {number}" for number in numbers],
        "family": [None if number == 7 else f"f{max(number % 10 - 7, 0)}" for number in numbers],
        "tags": [[f"t{number % 4}", f"t{number % 3}"] for number in numbers],
    }


TABLE = build_item_table(range(30))
ITEMS = rf.ItemFeatures.from_frame(TABLE, tags="tags", groups="family", title="title")


def parametrize_models_except(*groups):
    return pytest.mark.parametrize("name", [name for name in MODELS if not any(name in group for group in groups)])


parametrize_all_models = parametrize_models_except()
parametrize_personalized_models = parametrize_models_except(NON_PERSONALIZED)


def fit_model(name, data=DATA, items=None, **params):
    return MODELS[name](data, **params).fit(data, items=items)


def collect_recommendations(model, users=None, **constraints):
    lists = model.recommend(users, k=6, **constraints)
    return {user: (lists[user], lists.scores(user)) for user in lists}


def get_user_history(user, events=EVENTS):
    """Return the events of `user` as keyword arguments for `recommend_for`."""
    is_user_event = events["users"] == user
    return {
        "history": events["items"][is_user_event],
        "ratings": events["ratings"][is_user_event],
        "times": events["times"][is_user_event],
    }


def select_events(mask):
    return rf.Interactions.from_arrays(**{column: np.compress(mask, values) for column, values in EVENTS.items()})

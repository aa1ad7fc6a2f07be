"""Compare genre and title TF-IDF features with popularity on a temporal split of MovieLens-100K.

Usage: python movielens_content.py [DIRECTORY]. Without a directory, the data is downloaded from GroupLens.
"""

import sys
from pprint import pprint
from typing import Any

import numpy as np

import recfast as rf


def split_dataset(dataset: rf.datasets.Dataset) -> tuple[rf.Interactions, rf.Interactions, rf.Interactions]:
    """Return the training ratings, the later ratings, and the later ratings of items that occur in training."""
    train, later = rf.split.by_time(dataset.interactions, test_fraction=0.2)
    return train, later, later.filter(items=train.catalogue[np.unique(train.item_index)])


def compute_collaborative_metrics(directory: str | None = None) -> dict[str, float]:
    """Return each default model's nDCG@10, over the 94 users with a positive interaction in both sets."""
    train, _, test = split_dataset(rf.datasets.movielens("100k", directory))
    test = test.filter(users=train.users[np.unique(train.filter(min_rating=4).user_index)])
    model_classes = (rf.Popularity, rf.ItemKNN, rf.UserKNN, rf.ALS, rf.BPR, rf.EASE, rf.GraphFilter)
    return {
        model_class.__name__: rf.evaluate(model_class().fit(train), test, 10, min_rating=4)["ndcg@10"]
        for model_class in model_classes
    }


def compute_results(directory: str | None = None) -> dict[str, Any]:
    """Return the data sizes, then (nDCG@10, recall@20, coverage@10) for each model and exclusion rule."""
    dataset = rf.datasets.movielens("100k", directory)
    train, later, test = split_dataset(dataset)
    positives = train.filter(min_rating=4)

    content = rf.ContentBased(dataset.features, weighting="rating", min_rating=4)
    report = rf.evaluate(content.fit(train), test, min_rating=4, cold="skip")
    result: dict[str, Any] = {
        "cutoff": int(later.times.min()),
        "rows": (len(train), len(later), len(test), len(positives)),
        "title terms": sum(name.startswith("words:") for name in dataset.features.names),
        "profiles": int(np.count_nonzero(~content.recommend().cold)),
        "users scored, of those with a relevant item": (report.n_users, report.n_users + report.n_skipped),
    }
    # Popularity scores all users, so restrict the test set to the users who have a content profile.
    test = test.filter(users=report.users)
    for name, model in {"content": content, "popularity": rf.Popularity(min_rating=4)}.items():
        for excluded, events in {"liked": positives, "rated": train}.items():
            report = rf.evaluate(model.fit(events), test, k=[10, 20], min_rating=4)
            result[f"{name} without {excluded} items"] = (
                report["ndcg@10"],
                report["recall@20"],
                report["coverage@10"],
            )

    titles = {"item": dataset.items["item"], "title": [title.partition(" (")[0] for title in dataset.items["title"]]}
    result["title terms under a cap of 500"] = rf.ItemFeatures.from_frame(
        titles, text="title", max_terms=500
    ).n_features
    return result


if __name__ == "__main__":
    pprint(compute_results(*sys.argv[1:2]) | compute_collaborative_metrics(*sys.argv[1:2]), sort_dicts=False)

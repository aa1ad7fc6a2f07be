"""Compare accuracy with implicit's models of equal size. Hyperparameters are tuned on validation data."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

import recfast as rf
from bench import peers, real

Fit = Callable[[rf.Interactions], Any]


def adapt_peer_fit(fit: Callable[..., Any], *hyperparameters: Any) -> Fit:
    """Adapt the peer's `fit` to recfast's positive interactions and its exclusion of seen items."""

    def fit_and_recommend(train: rf.Interactions) -> dict[Any, list[Any]]:
        seen = sparse.csr_matrix(train.to_sparse())
        positives = seen >= (1 if train.ratings is None else train.ratings.mean())
        with threadpool_limits(1, "blas"):
            recommend = fit(positives.astype(np.float32), *hyperparameters)
            columns = recommend(np.arange(train.n_users), 20 + int((seen.getnnz(1) - positives.getnnz(1)).max()))
        unseen = (row[(row >= 0) & ~np.isin(row, seen[[user_index]].indices)] for user_index, row in enumerate(columns))
        return {user: train.catalogue[row] for user, row in zip(train.users, unseen, strict=True)}

    return fit_and_recommend


def get_fit_methods(*models: rf.Model[Any]) -> list[Fit]:
    """Return the `fit` method of each of `models`."""
    return [model.fit for model in models]


ALS_GRID, BPR_GRID = (
    list(itertools.product([10, 30], [3, 10, 30])),
    list(itertools.product([0.03, 0.1, 0.2], [0.003, 0.01])),
)
COMPARISONS = {
    "ALS, 64 factors, 10 epochs": (
        get_fit_methods(*(rf.ALS(regularization=penalty, alpha=alpha) for penalty, alpha in ALS_GRID)),
        [adapt_peer_fit(peers.fit_implicit_als, penalty, alpha + 1) for penalty, alpha in ALS_GRID],
    ),
    "BPR, 64 factors, 30 epochs": (
        get_fit_methods(*(rf.BPR(learning_rate=rate, regularization=penalty) for rate, penalty in BPR_GRID)),
        [adapt_peer_fit(peers.fit_implicit_bpr, 30, *hyperparameters) for hyperparameters in BPR_GRID],
    ),
    "item kNN, 100 neighbours": (
        get_fit_methods(*(rf.ItemKNN(100, similarity) for similarity in ("cosine", "bm25", "rp3beta"))),
        [adapt_peer_fit(peers.fit_implicit_knn, similarity) for similarity in ("Cosine", "BM25", "TFIDF")],
    ),
}


def compute_ndcg(split: real.Split, fit: Fit) -> float:
    """Return nDCG@20 over the users who have a positive interaction in the training set of `split`."""
    train, test = split
    positives = train if train.ratings is None else train.filter(min_rating=train.ratings.mean())
    return rf.evaluate(fit(train), test.filter(users=train.users[np.unique(positives.user_index)]), 20, train=train)[
        "ndcg@20"
    ]


if __name__ == "__main__":
    print("| nDCG@20 | data | recfast | implicit |\n|---|---|---|---|")
    for (label, fits_by_library), name in itertools.product(COMPARISONS.items(), ("ml-1m", "citeulike-a")):
        best = [
            max(fits, key=functools.partial(compute_ndcg, real.load_validation_split(name))) for fits in fits_by_library
        ]
        print(
            f"| {label} | {name} |",
            *(f"{compute_ndcg(real.load_test_split(name), fit):.4f} |" for fit in best),
            flush=True,
        )

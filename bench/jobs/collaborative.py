"""Jobs that fit and serve the collaborative models. Every library starts from the same SciPy matrix."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

import recfast as rf
from bench import peers, synthetic
from bench.jobs.registry import THREADS, Job, get_event_shape, register_job

N_TEST_USERS = 3000
Recommend = Callable[[np.ndarray], np.ndarray]


@functools.cache
def split_matrix(n_users: int, n_items: int, n_events: int) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
    """Return the training and test matrices. The test set is 20% of the first `N_TEST_USERS` users' events."""
    seen = synthetic.build_seen_matrix(n_users, n_items, n_events)
    held_out = seen.copy()
    held_out.data *= np.random.default_rng(0).random(n_events) < 0.2
    held_out.data[seen.indptr[min(N_TEST_USERS, n_users)] :] = 0
    held_out.eliminate_zeros()
    return seen - held_out, held_out


def build_fit_job(
    shape: tuple[int, int, int], model: rf.Model[Any], peer_fits: dict[str, Callable[[Any], Recommend]]
) -> Job:
    """Build a job whose fits each return a function from users to their top 10, for untimed evaluation."""
    train, test = split_matrix(*shape)

    def fit() -> Recommend:
        model.fit(rf.Interactions.from_sparse(train))
        return lambda users: model.recommend(users).top.indices

    def format_precision(recommend: Recommend) -> str:
        users = np.flatnonzero(test.getnnz(axis=1))
        return f"precision {test[users[:, np.newaxis], recommend(users)].mean():.3f}"

    return Job(
        fit, {name: functools.partial(fit_peer, train) for name, fit_peer in peer_fits.items()}, format_precision
    )


@register_job
def als(scale: float) -> Job:
    """10M events, 64 factors, 10 epochs."""
    peer_fits = {"implicit": peers.fit_implicit_als, "irspack": peers.fit_irspack_als}
    # `alpha` is irspack's; `regularization` matches its validation precision. Neither affects the time.
    return build_fit_job(
        get_event_shape(scale), rf.ALS(64, 10, alpha=10, regularization=150, threads=THREADS), peer_fits
    )


@register_job
def bpr(scale: float) -> Job:
    """10M events, 64 factors, 5 epochs."""
    peer_fits = {"implicit": functools.partial(peers.fit_implicit_bpr, epochs=5)}
    return build_fit_job(get_event_shape(scale), rf.BPR(64, 5, threads=THREADS), peer_fits)


@register_job
def item_knn(scale: float) -> Job:
    """10M events, 100 neighbours by cosine."""
    peer_fits = {"implicit": peers.fit_implicit_knn, "similaripy": peers.fit_similaripy_knn}
    return build_fit_job(get_event_shape(scale), rf.ItemKNN(100, "cosine", shrinkage=0, threads=THREADS), peer_fits)


@register_job
def item_knn_top_10(scale: float) -> Job:
    """That model's top 10 for 10k users."""
    train, _ = split_matrix(*get_event_shape(scale))
    model = rf.ItemKNN(100, "cosine", shrinkage=0, threads=THREADS).fit(rf.Interactions.from_sparse(train))
    users, get_peer_recommender = np.arange(train.shape[0] // 7), functools.cache(lambda: peers.fit_implicit_knn(train))
    return Job(lambda: model.recommend(users), {"implicit": lambda: get_peer_recommender()(users)})


@register_job
def ease(scale: float) -> Job:
    """2.5M events over 10k items."""
    return build_fit_job(get_event_shape(scale / 4), rf.EASE(300, threads=THREADS), {"irspack": peers.fit_irspack_ease})


@register_job
def evaluation(scale: float) -> Job:
    """Ranking and evaluating 70k users at k = 10, with 64 factors in each library."""
    events = synthetic.generate_events(*get_event_shape(scale))
    train, test = rf.split.at_random(rf.Interactions.from_arrays(events["users"], events["items"]))
    model = rf.ALS(64, 3, threads=THREADS).fit(train)
    get_peer_evaluator = functools.cache(
        lambda: peers.build_irspack_evaluator(train.to_sparse(), test.to_sparse(), model)
    )
    return Job(
        lambda: rf.evaluate(model, test, 10)["ndcg@10"],
        {"irspack": lambda: get_peer_evaluator()()},
        "nDCG {:.4f}".format,
    )

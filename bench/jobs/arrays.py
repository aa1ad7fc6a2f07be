"""Jobs for the array kernels and biased matrix factorization."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

import recfast as rf
from bench import peers, synthetic
from bench.jobs.registry import THREADS, Job, get_event_shape, register_job, scale_dimensions


def build_precision_formatter(queries: Any, items: Any, seen: Any, k: int) -> Callable[[Any], str]:
    """Return a formatter of the precision against the exact float64 top `k`, over the first 200 queries."""

    def format_precision(results: Any) -> str:
        scores = queries[:200].astype(np.float64) @ items.T.astype(np.float64)
        scores = scores.toarray() if sparse.issparse(scores) else scores
        if seen is not None:
            scores[seen[:200].nonzero()] = -np.inf
        thresholds = np.sort(scores)[:, -k] - 1e-6
        rows = [results[[row]].indices if sparse.issparse(results) else results[row] for row in range(len(scores))]
        precisions = [np.sum(scores[index, row] >= thresholds[index]) / k for index, row in enumerate(rows)]
        return f"{np.mean(precisions):.1%} correct"

    return format_precision


def load_dense_inputs(scale: float) -> tuple[np.ndarray, np.ndarray, sparse.csr_matrix]:
    """Return trained user factors, item factors and the matrix of seen items."""
    factors = synthetic.train_factors(*get_event_shape(scale), 64)
    return factors["users"], factors["items"], synthetic.build_seen_matrix(*get_event_shape(scale))


def build_dense_job(users: np.ndarray, items: np.ndarray, seen: sparse.csr_matrix, k: int) -> Job:
    """Build a top-`k` dot-product search for all `users`. faiss cannot exclude the `seen` items."""
    return Job(
        lambda: rf.top_k(users, items, k, "dot", seen, threads=THREADS).indices,
        {
            "implicit": lambda: peers.build_implicit_model(users, items).recommend(np.arange(len(users)), seen, k)[0],
            "faiss": lambda: peers.search_faiss(users, items, k),
        },
        build_precision_formatter(users, items, seen, k),
    )


@register_job
def dense_top_10(scale: float) -> Job:
    """70k users x 20k items x 64 trained factors, seen items excluded."""
    return build_dense_job(*load_dense_inputs(scale), 10)


@register_job
def dense_top_100(scale: float) -> Job:
    """The same, top 100."""
    return build_dense_job(*load_dense_inputs(scale), 100)


@register_job
def dense_top_10_unit(scale: float) -> Job:
    """The same top 10 with L2-normalized items, which prevents early termination."""
    users, items, seen = load_dense_inputs(scale)
    return build_dense_job(users, items / np.linalg.norm(items, axis=1, keepdims=True).clip(1e-9), seen, 10)


@register_job
def one_user(scale: float) -> Job:
    """One user's top 10 from a prebuilt index of the same items."""
    users, items, seen = load_dense_inputs(scale)
    index, model = rf.TopKIndex(items, "dot", threads=THREADS), peers.build_implicit_model(users, items)
    requests = [(user, seen[user]) for user in range(500)]
    return Job(
        lambda: [index.search(users[user], 10, row).indices[0] for user, row in requests],
        {"implicit": lambda: [model.recommend(user, row, 10)[0] for user, row in requests]},
        build_precision_formatter(users, items, seen, 10),
        len(requests),
    )


@register_job
def one_query_unprepared(scale: float) -> Job:
    """One query against the same items as an array, without an index."""
    users, items, _ = load_dense_inputs(scale)
    return Job(
        lambda: [rf.top_k(query, items, 10, "dot", threads=THREADS).indices[0] for query in users[:200]],
        {"NumPy": lambda: [peers.search_numpy(query, items, 10) for query in users[:200]]},
        build_precision_formatter(users, items, None, 10),
        200,
    )


def build_content_inputs(scale: float) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
    """Return 10k histories of 20 items, and 50k L2-normalized items with 30 of 20k terms each."""
    n_users, n_items = scale_dimensions(scale, 10_000, 50_000)
    features = peers.normalize_rows(synthetic.generate_zipf_rows(n_items, 20_000, 30, 1.0, seed=1))
    return synthetic.generate_zipf_rows(n_users, n_items, 20, 0.8, seed=2), features


@register_job
def sparse_top_10(scale: float) -> Job:
    """10k profiles x 50k items by cosine, 30 of 20k terms per item."""
    histories, items = build_content_inputs(scale)
    profiles = peers.normalize_rows(histories @ items).sorted_indices()
    return Job(
        lambda: rf.top_k(profiles, items, 10, "cosine", threads=THREADS).indices,
        {
            "sparse_dot_topn": lambda: peers.search_sparse_dot_topn(profiles, items, 10),
            "similaripy": lambda: peers.search_similaripy(profiles, items, 10),
        },
        build_precision_formatter(profiles, items, None, 10),
    )


@register_job
def profiles(scale: float) -> Job:
    """Those 10k L2-normalized profiles, from 20 items each."""
    histories, items = build_content_inputs(scale)
    return Job(
        lambda: rf.accumulate_profiles(histories, items, threads=THREADS),
        {"SciPy": lambda: peers.normalize_rows(histories @ items)},
        lambda result: f"sum {result.data.sum(dtype=np.float64):.1f}",
    )


def load_rating_inputs(scale: float) -> tuple[list[np.ndarray], Callable[[Any], str]]:
    """Return the user, item and rating columns of 9M training events, and a formatter of the RMSE on 1M more."""
    data = synthetic.generate_events(*get_event_shape(scale))
    n_train = len(data["users"]) * 9 // 10
    users, items, ratings = (column[n_train:] for column in data.values())
    return (
        [column[:n_train] for column in data.values()],
        lambda predict: f"RMSE {np.sqrt(np.mean((predict(users, items) - ratings) ** 2)):.4f}",
    )


@register_job
def biased_mf(scale: float) -> Job:
    """9M ratings, 64 factors, 20 epochs, from arrays to a fitted model."""
    (train, format_quality), model = load_rating_inputs(scale), rf.BiasedMF(64, 20, threads=THREADS)
    return Job(
        lambda: model.fit(rf.Interactions.from_arrays(*train, threads=THREADS)).predict,
        {"Cornac": lambda: peers.fit_cornac_mf(peers.build_cornac_data(*train), 64, 20)},
        format_quality,
    )


@register_job
def biased_mf_fit_only(scale: float) -> Job:
    """The same, from each library's prebuilt data set. Cornac's is built in the warm-up."""
    (train, format_quality), model = load_rating_inputs(scale), rf.BiasedMF(64, 20, threads=THREADS)
    interactions, get_cornac_data = (
        rf.Interactions.from_arrays(*train),
        functools.cache(lambda: peers.build_cornac_data(*train)),
    )
    return Job(
        lambda: model.fit(interactions).predict,
        {"Cornac": lambda: peers.fit_cornac_mf(get_cornac_data(), 64, 20)},
        format_quality,
    )


@register_job
def lcg_fill(scale: float) -> Job:
    """Generating 1M random doubles."""
    n_values, lcg, numpy_rng = round(1_000_000 * scale), rf.LCG(0, threads=THREADS), np.random.default_rng(0)
    return Job(
        lambda: [len(lcg.random(n_values)) for _ in range(100)],
        {"NumPy": lambda: [len(numpy_rng.random(n_values)) for _ in range(100)]},
        n_requests=100,
    )

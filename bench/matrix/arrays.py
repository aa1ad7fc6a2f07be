"""Cells for the array kernels, over a range of shapes."""

import functools
from collections.abc import Iterator

import numpy as np

import recfast as rf
from bench import peers, synthetic
from bench.jobs.registry import THREADS, Job
from bench.matrix.cases import Cell


@functools.lru_cache(2)
def generate_vectors(n: int, n_dimensions: int, distribution: str, seed: int) -> np.ndarray:
    """Generate rows with a decaying spectrum. `distribution` is "varied" or "unit" L2 norms, or "ties": 20 distinct."""
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((n, n_dimensions), np.float32) / np.arange(1, n_dimensions + 1, dtype=np.float32) ** 0.5
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    if distribution == "varied":
        rows *= rng.lognormal(0, 0.3, (n, 1)).astype(np.float32)
    return rows[rng.integers(20, size=n)] if distribution == "ties" else rows


def build_dense_top_k_job(
    n_queries: int, n_items: int, n_dimensions: int, k: int, distribution: str, use_index: bool
) -> Job:
    """Build a job for exact search by dot product."""
    items, queries, k = (
        generate_vectors(n_items, n_dimensions, distribution, 0),
        generate_vectors(n_queries, n_dimensions, "unit", 1),
        min(k, n_items - 1),
    )
    peer_calls = {
        "faiss": lambda: peers.search_faiss(queries, items, k),
        "implicit": lambda: peers.search_implicit(queries, items, k),
    }
    if n_queries == 1:
        peer_calls["NumPy"] = lambda: peers.search_numpy(queries[0], items, k)
    if use_index:
        index = rf.TopKIndex(items, "dot", threads=THREADS)
        return Job(lambda: index.search(queries, k), peer_calls)
    return Job(lambda: rf.top_k(queries, items, k, "dot", threads=THREADS), peer_calls)


def build_sparse_top_k_job(n_queries: int, n_items: int, n_terms: int) -> Job:
    """Build a job for cosine search between rows with `n_terms` of 20k terms."""
    queries, items = (
        peers.normalize_rows(synthetic.generate_zipf_rows(n, 20_000, n_terms, 1.0, n)) for n in (n_queries, n_items)
    )
    return Job(
        lambda: rf.top_k(queries, items, 10, threads=THREADS),
        {"sparse_dot_topn": lambda: peers.search_sparse_dot_topn(queries, items, 10)},
    )


def build_profiles_job(n_users: int, n_items: int, n_dimensions: int) -> Job:
    """Build a job for L2-normalized sums of 20 items each. The features are sparse if `n_dimensions` is 0."""
    weights = synthetic.generate_zipf_rows(n_users, n_items, 20, 0.8, 2)
    features = (
        generate_vectors(n_items, n_dimensions, "unit", 0)
        if n_dimensions
        else synthetic.generate_zipf_rows(n_items, 20_000, 30, 1.0, 1)
    )
    return Job(
        lambda: rf.accumulate_profiles(weights, features, threads=THREADS),
        {"SciPy": lambda: peers.normalize_rows(weights @ features)},
    )


def build_random_job(n: int) -> Job:
    """Build a job that generates `n` random doubles."""
    lcg, numpy_rng = rf.LCG(0, threads=THREADS), np.random.default_rng(0)
    return Job(lambda: lcg.random(n), {"NumPy": lambda: numpy_rng.random(n)})


def iter_cells(scale: float) -> Iterator[Cell]:
    """Vary one parameter at a time, from 2,000 queries x 20,000 items x 64 dimensions at k = 10."""
    n_queries, n_items, n_large = (max(100, round(n * scale)) for n in (2000, 20_000, 1_000_000))
    shapes = [
        (n_queries, n_items, n_dimensions, 10, distribution)
        for n_dimensions in (8, 50, 64, 200, 768)
        for distribution in ("varied", "unit")
    ]
    shapes += [(n_queries, n_items, 64, k, "unit") for k in (1, 100, 1000)] + [(n_queries, n_items, 64, 10, "ties")]
    shapes += [
        (n, size, 64, 10, distribution)
        for size in (n_items, n_large)
        for distribution in ("varied", "unit")
        for n in (1, 32)
    ]
    shapes += [
        (500, n_large, 64, 10, "unit"),
        (1, n_items, 768, 10, "unit"),
        (1, 100, 64, 10, "unit"),
        (100, 100, 64, 10, "unit"),
    ]
    for shape in shapes:
        label = "{:,} x {:,} items x {}, k={}, {}".format(*shape)
        if shape[0] > 32 or (shape[1] == n_items and shape[2:] == (64, 10, "unit")):
            yield Cell("top_k", "arrays", label, functools.partial(build_dense_top_k_job, *shape, False))
        if shape[0] <= 32:
            yield Cell("TopKIndex.search", "arrays", label, functools.partial(build_dense_top_k_job, *shape, True))
    for sizes in [(100, 100, 30), (1, n_items, 30), (n_queries, n_items, 5), (n_queries, n_items, 100)]:
        yield Cell(
            "sparse top_k",
            "arrays",
            "{:,} x {:,} items, {} terms".format(*sizes),
            functools.partial(build_sparse_top_k_job, *sizes),
        )
    for sizes in [
        (100, 100, 64),
        (n_items, n_items, 64),
        (n_items, n_items, 768),
        (100, 100, 0),
        (n_items, n_items, 0),
    ]:
        label = f"{sizes[0]:,} users, {sizes[2] or 'sparse'} dimensions"
        yield Cell("accumulate_profiles", "arrays", label, functools.partial(build_profiles_job, *sizes))
    for n in (100, 100_000, 10 * n_large):
        yield Cell("LCG.random", "arrays", f"{n:,} draws", functools.partial(build_random_job, n))

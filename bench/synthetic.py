"""Synthetic data with heavy-tailed user and item frequencies, latent clusters and shuffled ids."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import sparse

CACHE_DIRECTORY = Path(__file__).parent.parent / "build" / "bench-data"
Arrays = dict[str, np.ndarray]


def cache_on_disk(generate: Callable[..., Arrays]) -> Callable[..., Arrays]:
    """Cache the arrays that `generate` returns on disk, so that all runs and revisions use the same data."""

    @functools.cache
    def load(*arguments: int) -> Arrays:
        path = CACHE_DIRECTORY / f"{generate.__name__}-{'-'.join(map(str, arguments))}.npz"
        if not path.exists():
            CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
            temporary_path = path.with_suffix(".partial.npz")
            np.savez(temporary_path, **generate(*arguments))
            temporary_path.rename(path)
        with np.load(path) as arrays:
            return dict(arrays)

    return load


def generate_zipf_probabilities(n: int, exponent: float, rng: np.random.Generator) -> np.ndarray:
    """Return `n` probabilities that follow a power law of rank with `exponent`, in random order."""
    weights = rng.permutation(1 / (np.arange(n) + 10) ** exponent)
    return weights / weights.sum()


@cache_on_disk
def generate_events(n_users: int, n_items: int, n_events: int) -> Arrays:
    """Generate distinct (user, item) pairs in random order, with ratings of 1 to 5 from 16 latent factors."""
    rng, n_clusters = np.random.default_rng(0), 32
    activity = rng.lognormal(0, 1, n_users)
    popularity, item_clusters = generate_zipf_probabilities(n_items, 0.9, rng), rng.integers(n_clusters, size=n_items)
    user_clusters = rng.integers(n_clusters, size=(n_users, 3))
    pairs = np.empty(0, np.int64)
    while len(pairs) < n_events:
        users = rng.choice(n_users, n_events, p=activity / activity.sum())
        event_clusters, items = user_clusters[users, rng.integers(3, size=n_events)], np.empty(n_events, np.int64)
        for cluster in range(n_clusters):
            weights = popularity * np.where(item_clusters == cluster, 30, 1)
            items[event_clusters == cluster] = rng.choice(
                n_items, np.count_nonzero(event_clusters == cluster), p=weights / weights.sum()
            )
        pairs = np.union1d(pairs, users * n_items + items)
    users, items = np.divmod(rng.permutation(pairs)[:n_events], n_items)

    factor_stds = 0.5 / np.sqrt(np.arange(1, 17)) ** 0.75
    user_factors, item_factors = (rng.normal(0, factor_stds, (n, 16)).astype(np.float32) for n in (n_users, n_items))
    ratings = 3.5 + rng.normal(0, 0.4, n_users)[users] + rng.normal(0, 0.45, n_items)[items]
    ratings += 1.5 * np.einsum("nf,nf->n", user_factors[users], item_factors[items]) + rng.normal(0, 0.7, n_events)
    return {"users": users, "items": items, "ratings": np.clip(np.rint(ratings), 1, 5).astype(np.float32)}


def build_seen_matrix(n_users: int, n_items: int, n_events: int) -> sparse.csr_matrix:
    """Return the events as a binary user-item matrix."""
    data = generate_events(n_users, n_items, n_events)
    pairs = data["users"].astype(np.int32), data["items"].astype(np.int32)
    return sparse.csr_matrix((np.ones(n_events, np.float32), pairs), shape=(n_users, n_items))


@cache_on_disk
def train_factors(n_users: int, n_items: int, n_events: int, factors: int) -> Arrays:
    """Train factors with implicit's ALS, so that their L2 norms do not depend on recfast."""
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(factors, regularization=0.05, alpha=10, iterations=10, random_state=0)
        model.fit(build_seen_matrix(n_users, n_items, n_events), show_progress=False)
    return {"users": model.user_factors, "items": model.item_factors}


def generate_zipf_rows(
    n_rows: int, n_columns: int, entries_per_row: int, exponent: float, seed: int
) -> sparse.csr_matrix:
    """Generate rows of up to `entries_per_row` positive values, in columns sampled from a Zipf distribution."""
    rng = np.random.default_rng(seed)
    samples = rng.choice(
        n_columns, (n_rows, 4 * entries_per_row), p=generate_zipf_probabilities(n_columns, exponent, rng)
    )
    rows = [list(dict.fromkeys(row))[:entries_per_row] for row in samples.tolist()]
    columns, offsets = np.concatenate(rows).astype(np.int32), np.cumsum([0, *map(len, rows)]).astype(np.int32)
    values = rng.uniform(0.2, 1, len(columns)).astype(np.float32)
    return sparse.csr_matrix((values, columns, offsets), shape=(n_rows, n_columns)).sorted_indices()

"""Cells whose shapes are drawn from a seed, so that no kernel can be tuned to them."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import recfast as rf
from bench import peers
from bench.jobs.registry import THREADS, Job
from bench.matrix.arrays import build_dense_top_k_job, build_sparse_top_k_job
from bench.matrix.cases import Case, Cell, get_case
from bench.matrix.models import build_biased_mf_job, build_fit_job, get_request_job

N_SHAPES = 7
REQUESTS = (
    *(f"recommend, default {model}, {users}" for model in ("model", "hybrid") for users in ("one user", "everyone")),
    *("recommend, one user", "recommend, kNN, one user", "recommend_for", "similar_items, one"),
)


def build_als_job(factors: int, data: Case) -> Job:
    """Build a job for 10 epochs of ALS."""
    model, events, matrix = rf.ALS(factors, threads=THREADS), data.events, data.matrix
    return Job(lambda: model.fit(events), {"irspack": lambda: peers.fit_irspack_als(matrix, factors)})


def build_bpr_job(factors: int, data: Case) -> Job:
    """Build a job for 5 epochs of BPR."""
    model, events, matrix = rf.BPR(factors, 5, threads=THREADS), data.events, data.matrix
    return Job(lambda: model.fit(events), {"implicit": lambda: peers.fit_implicit_bpr(matrix, 5, factors=factors)})


def iter_cells(scale: float, seed: int) -> Iterator[Cell]:
    """Yield each operation on `N_SHAPES` shapes. Every size is log-uniform in its range."""
    rng = np.random.default_rng(seed)

    def draw_size(low: int, high: int, scale: float = 1) -> int:
        return max(round(scale * low * (high / low) ** rng.random()), 1)

    for _ in range(N_SHAPES):
        n_users, n_items = (max(draw_size(low, 60_000, scale**0.5), 300) for low in (10_000, 3000))
        shape, factors = (n_users, n_items, n_users * draw_size(10, 70)), draw_size(16, 256)
        key = "{:,} users x {:,} items, {:,} events".format(*shape), False, scale, shape
        fits: dict[str, Callable[[Case], Job]] = {
            "fit ALS": partial(build_als_job, factors),
            "fit BPR": partial(build_bpr_job, factors),
            "fit BiasedMF": partial(build_biased_mf_job, factors=factors),
        }
        others = {"fit ItemKNN": partial(build_fit_job, "ItemKNN")}
        for operation, build_job in (
            fits | others | {name: partial(get_request_job, name) for name in REQUESTS}
        ).items():
            label = key[0] + f", {factors} factors" * (operation in fits)
            yield Cell(operation, "drawn", label, lambda build_job=build_job, key=key: build_job(get_case(*key)))

        n_queries, width, k, n_terms = (
            draw_size(1000, 6000, scale),
            draw_size(64, 1536),
            draw_size(5, 50),
            draw_size(5, 100),
        )
        searches = {
            "top_k, varied norms": (n_queries, n_items, factors, k, "varied"),
            "top_k, unit norms": (n_queries, n_items, width, k, "unit"),
            "top_k, one query": (1, n_items, width, k, "unit"),
            "top_k, 32 queries": (32, n_items, width, k, "unit"),
        }
        for operation, sizes in searches.items():
            label = "{:,} x {:,} items x {}, k={}".format(*sizes)
            yield Cell(operation, "drawn", label, partial(build_dense_top_k_job, *sizes, False))
        label = f"{n_queries:,} x {n_items:,} items, {n_terms} terms"
        yield Cell("sparse top_k", "drawn", label, partial(build_sparse_top_k_job, n_queries, n_items, n_terms))

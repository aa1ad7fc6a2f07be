"""Jobs for constraints, pair scoring, imports and loading. The peer is often another call to recfast."""

import compileall
import functools
import hashlib
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import recfast as rf
from bench import synthetic
from bench.jobs.arrays import load_dense_inputs
from bench.jobs.commands import run_python
from bench.jobs.registry import THREADS, Job, get_event_shape, register_job


@functools.cache
def fit_serving_model(scale: float) -> rf.ALS:
    """Fit ALS on 10M events, with about five items per value of the group "family"."""
    events, n_items = synthetic.generate_events(*get_event_shape(scale)), get_event_shape(scale)[1]
    families = np.random.default_rng(0).integers(n_items // 5, size=n_items)
    items = rf.ItemFeatures.from_frame({"item": range(n_items), "family": families}, groups="family")
    return rf.ALS(threads=THREADS).fit(rf.Interactions.from_arrays(events["users"], events["items"]), items=items)


def build_constrained_job(scale: float, **constraints: Any) -> Job:
    """Build a job for all users' top 10 with `constraints`, against the unconstrained call."""
    model = fit_serving_model(scale)
    return Job(lambda: model.recommend(**constraints), {"no rules": model.recommend})


def sample_items(scale: float, fraction: float, seed: int = 0) -> np.ndarray:
    """Return a random `fraction` of the item ids."""
    return np.flatnonzero(np.random.default_rng(seed).random(get_event_shape(scale)[1]) < fraction)


def sample_user_items(scale: float, items_per_user: int) -> np.ndarray:
    """Return random item ids of shape (users, `items_per_user`)."""
    n_users, n_items, _ = get_event_shape(scale)
    return np.random.default_rng(0).integers(n_items, size=(n_users, items_per_user))


def to_interactions(user_items: np.ndarray) -> rf.Interactions:
    """Convert `user_items`, which has one row of item ids per user, to interactions."""
    return rf.Interactions.from_arrays(np.repeat(np.arange(len(user_items)), user_items.shape[1]), user_items.ravel())


@register_job
def top_k_with_lists(scale: float) -> Job:
    """`top_k` with half of the items allowed and 10 more blocked for each user, against seen items alone."""
    users, items, seen = load_dense_inputs(scale)
    allow, blocked = np.random.default_rng(0).random(len(items)) < 0.5, to_interactions(sample_user_items(scale, 10))
    excluded = seen + blocked.with_catalogue(range(len(items))).to_sparse()
    return Job(
        lambda: rf.top_k(users, items, 10, "dot", excluded, allow=allow, threads=THREADS),
        {"no rules": lambda: rf.top_k(users, items, 10, "dot", seen, threads=THREADS)},
    )


@register_job
def lists_for_everyone(scale: float) -> Job:
    """`recommend` with half of the items allowed and 1% blocked."""
    return build_constrained_job(
        scale, allow=sample_items(scale, 0.5).tolist(), block=sample_items(scale, 0.01, 1).tolist()
    )


@register_job
def own_block_lists(scale: float) -> Job:
    """`recommend` with 95% of the items allowed, and a dict of 10 blocked items for each user."""
    return build_constrained_job(
        scale, allow=sample_items(scale, 0.95).tolist(), block=dict(enumerate(sample_user_items(scale, 10).tolist()))
    )


@register_job
def own_allow_lists(scale: float) -> Job:
    """`recommend` among 100 candidates for each user, given as events."""
    return build_constrained_job(scale, allow=to_interactions(sample_user_items(scale, 100)))


@register_job
def capped_lists(scale: float) -> Job:
    """`recommend` with one item per family."""
    return build_constrained_job(scale, max_per={"family": 1})


@register_job
def diverse_lists(scale: float) -> Job:
    """`recommend` with diversity reranking."""
    return build_constrained_job(scale, diversity=0.3)


@register_job
def score_pairs(scale: float) -> Job:
    """`GraphFilter`'s scores for one user's 100 candidates, against `recommend` restricted to them."""
    events, rng = synthetic.generate_events(*get_event_shape(scale)), np.random.default_rng(0)
    model = rf.GraphFilter(threads=THREADS).fit(rf.Interactions.from_arrays(events["users"], events["items"]))
    requests = [(user, rng.choice(model.catalogue.values, 100, replace=False)) for user in model.users[:200]]
    return Job(
        lambda: [model.score_pairs(user, candidates) for user, candidates in requests],
        {"recommend": lambda: [model.recommend(user, 100, allow=candidates) for user, candidates in requests]},
        n_requests=len(requests),
    )


@register_job
def import_time(scale: float) -> Job:
    """A new process that imports recfast."""
    return Job(
        lambda: run_python("-c", "import recfast"),
        {"NumPy and SciPy": lambda: run_python("-c", "import numpy, scipy.sparse")},
    )


@register_job
def import_everything(scale: float) -> Job:
    """The same, including every lazily imported module, from precompiled bytecode."""
    compileall.compile_dir(rf.__path__[0], quiet=1)
    return Job(lambda: run_python("-c", "from recfast import *"), import_time(scale).peers)


def compute_format_digest() -> str:
    """Return a digest of a minimal saved model, which differs between builds with different file formats."""
    model = rf.BPR(1, 1).fit(rf.Interactions.from_arrays(["user-0", "user-1"], ["item-0", "item-1"]))
    with tempfile.TemporaryDirectory() as directory:
        model.save(path := Path(directory, "model.recfast"))
        return hashlib.sha256(path.read_bytes()).hexdigest()[:12]


def build_first_request_job(scale: float, name: str, n_users: int, n_items: int) -> Job:
    """Build a job whose new process loads 1 GB of factors with string ids from the page cache, and serves one user."""
    n_users, n_items = round(n_users * scale), round(n_items * scale)
    path = synthetic.CACHE_DIRECTORY / f"{name}-{n_users}-{compute_format_digest()}.recfast"
    if not path.exists():
        rng, n_events = np.random.default_rng(0), 3 * max(n_users, n_items)
        users, items = (
            np.array([f"{prefix}-{index}" for index in range(n_ids)], dtype=object)[rng.integers(n_ids, size=n_events)]
            for prefix, n_ids in (("user", n_users), ("item", n_items))
        )
        users[0] = "user-7"
        path.parent.mkdir(parents=True, exist_ok=True)
        rf.BPR(64, 1).fit(rf.Interactions.from_arrays(users, items)).save(path)

    def serve_first_request(load_options: str) -> str:
        script = (
            "import time, recfast as rf; start = time.perf_counter();"
            f"assert len(rf.load({str(path)!r}{load_options}).recommend('user-7', cold='error')['user-7']) == 10;"
            f"print(f'{path.stat().st_size / 1e9:.2f} GB; {{time.perf_counter() - start:.2f}} s after the import')"
        )
        return run_python("-c", script).strip()

    return Job(lambda: serve_first_request(""), {"mmap=True": lambda: serve_first_request(", mmap=True")}, str)


@register_job
def first_request_many_users(scale: float) -> Job:
    """The first request to a saved model of 3.4M users."""
    return build_first_request_job(scale, "many-users", 3_400_000, 100_000)


@register_job
def first_request_many_items(scale: float) -> Job:
    """The first request to a saved model of 3.4M items."""
    return build_first_request_job(scale, "many-items", 100_000, 3_400_000)

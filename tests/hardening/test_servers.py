"""Thread safety, process pools, and memory leaks over many requests."""

import concurrent.futures
import functools
import gc
import multiprocessing
import pickle
import sys
import threading

import numpy as np
import pytest
from scipy import sparse

import recfast as rf

from model_cases import (
    DATA,
    ITEMS,
    MODELS,
    collect_recommendations,
    fit_model,
    get_user_history,
    parametrize_all_models,
)


def run_requests(model, user):
    basket = model.recommend_for(**get_user_history(user))
    return (
        collect_recommendations(model, [user, "unknown user"]),
        collect_recommendations(model, user, max_per={"family": 2}, diversity=0.2),
        basket,
    )


@parametrize_all_models
def test_concurrent_first_requests_match_serial_results(name):
    users, barrier = DATA.users[:8], threading.Barrier(8, timeout=60)
    model, serial_model = fit_model(name, items=ITEMS), fit_model(name, items=ITEMS)

    def serve_users(_):
        barrier.wait()
        return [run_requests(model, user) for user in users]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            assert list(pool.map(serve_users, range(8))) == [[run_requests(serial_model, user) for user in users]] * 8
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.subprocess
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_process_pool_results_match_parent(monkeypatch, method):
    monkeypatch.setattr("recfast.runtime.parallel.MIN_CHUNK_COST", 1)  # so that threads have run before a fork
    models, items = [fit_model(name, threads=2) for name in MODELS], np.random.default_rng(0).random((500, 32))
    index = rf.TopKIndex(items, threads=2)
    lists, top = [dict(model.recommend()) for model in models], index.search(items, 3)
    with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        refitted = pool.map(functools.partial(rf.Model.fit, train=DATA), models, timeout=120)
        assert list(map(dict, pool.map(rf.Model.recommend, refitted, timeout=120))) == lists
        np.testing.assert_array_equal(pool.submit(index.search, items, 3).result(120).scores, top.scores)


@pytest.mark.parametrize("metric", ["cosine", "dot"])
@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
def test_pickled_index_returns_identical_results(to_matrix, metric):
    items = np.random.default_rng(0).normal(size=(600, 30))
    index = rf.TopKIndex(to_matrix(items), metric, allow=items[:, 0] > 0)
    for expected, actual in zip(
        index.search(items, 4), pickle.loads(pickle.dumps(index)).search(items, 4), strict=True
    ):
        np.testing.assert_array_equal(expected, actual)


@parametrize_all_models
def test_requests_do_not_leak_objects(name):
    """bench/leaks.py measures process memory over a million requests."""
    model = fit_model(name, items=ITEMS)

    def count_blocks_after_requests(n_rounds):
        for number in range(n_rounds):
            model.recommend(["u001", f"unknown {number}"], block={"u001": ["i001"]}, max_per={"family": 2})
        gc.collect()
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
        return sys.getallocatedblocks()

    assert -count_blocks_after_requests(50) + count_blocks_after_requests(200) < 100

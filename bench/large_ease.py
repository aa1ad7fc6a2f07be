"""Fit EASE on a large catalogue while another thread serves requests, then verify the weights.

User i has items i and i + 1. The default of 44,000 items needs 8 GB. Unix only.
"""

import argparse
import resource
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import sparse

import recfast as rf
from recfast.models.requests import get_fitted_model

N_SAMPLED_COLUMNS = 64
MAX_RESIDUAL = 1e-5
REQUEST_INTERVAL_SECONDS = 0.001


def build_interactions(n_items: int) -> rf.Interactions:
    """Return the interactions in which user i has items i and i + 1."""
    users = np.repeat(np.arange(n_items - 1), 2)
    return rf.Interactions.from_arrays(users, users + np.tile([0, 1], n_items - 1))


def measure_longest_stall(model: rf.EASE, stop: threading.Event) -> float:
    """Send requests until `stop` is set, and return the longest interval between two responses, in seconds."""
    longest, previous = 0.0, time.perf_counter()
    while not stop.is_set():
        time.sleep(REQUEST_INTERVAL_SECONDS)
        model.recommend(0)
        now = time.perf_counter()
        longest, previous = max(longest, now - previous), now
    return longest


def compute_residual(weights: np.ndarray, regularization: float) -> float:
    """Return the largest residual of the normal equations on sampled columns, in float64, relative to X'X.

    Column j of the weights B satisfies ((X'X + regularization I) B - X'X)[i, j] = 0 for i != j, and B[j, j] = 0.
    """
    n_items = len(weights)
    matrix = sparse.diags_array([1.0, 1.0], offsets=[0, 1], shape=(n_items - 1, n_items))
    gram = (matrix.T @ matrix).tocsc()
    columns = np.linspace(0, n_items - 1, N_SAMPLED_COLUMNS).round().astype(int)
    sampled = weights[:, columns].astype(np.float64)
    residuals = gram @ sampled + regularization * sampled - gram[:, columns].toarray()
    diagonal = columns, np.arange(len(columns))
    residuals[diagonal] = sampled[diagonal]
    return float(np.abs(residuals).max() / gram.max())


def main() -> None:
    """Print the measurements, and fail if the residual exceeds `MAX_RESIDUAL`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("n_items", type=int, nargs="?", default=44_000)
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    data, model = build_interactions(arguments.n_items), rf.EASE(threads=arguments.threads)
    serving_model, stop = rf.EASE(threads=1).fit(build_interactions(100)), threading.Event()
    serving_model.recommend(0)
    with ThreadPoolExecutor(1) as executor:
        stall = executor.submit(measure_longest_stall, serving_model, stop)
        start = time.perf_counter()
        try:
            model.fit(data)
        finally:
            stop.set()
        seconds = time.perf_counter() - start
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    weights = get_fitted_model(model).state.weights
    residual = compute_residual(weights, model.regularization)
    print(f"fit            {seconds:.2f} s, {arguments.n_items**3 / seconds / 1e9:.0f} GFLOP/s")
    print(f"peak memory    {peak_bytes / 1e9:.2f} GB, of which the weights take {weights.nbytes / 1e9:.2f} GB")
    print(f"longest stall  {stall.result() * 1e3:.1f} ms")
    print(f"residual       {residual:.1e}")
    sys.exit(not residual <= MAX_RESIDUAL)


if __name__ == "__main__":
    main()

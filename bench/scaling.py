"""Measure scaling from one thread to two, and from 10M events to 100M. Each job runs in a new process."""

import argparse
import contextlib
import json
import multiprocessing
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import recfast as rf
from bench import synthetic
from bench.jobs.registry import get_event_shape
from recfast.data.interactions import get_event_columns
from recfast.models.requests import get_fitted_model
from recfast.persistence.codec import Encoder
from recfast.runtime import parallel
from recfast.runtime.progress import open_progress_bar

MODELS = {
    "ALS": rf.ALS,
    "biased MF": rf.BiasedMF,
    "item kNN": rf.ItemKNN,
    "BPR, 10 epochs": lambda **options: rf.BPR(epochs=10, **options),
}


def replicate_events(n_copies: int) -> rf.Interactions:
    """Return `n_copies` of the 10M events, each with distinct users and a different permutation of the items."""
    n_users, n_items, n_events = get_event_shape(1)
    base, rng = synthetic.generate_events.__wrapped__(n_users, n_items, n_events), np.random.default_rng(0)
    users, items = np.empty((2, n_copies, n_events), np.int32)
    for copy_index in range(n_copies):
        users[copy_index] = base["users"] + copy_index * n_users
        items[copy_index] = (rng.permutation(n_items) if copy_index else np.arange(n_items))[base["items"]]
    ids = (rf.Ids(np.arange(size)) for size in (n_copies * n_users, n_items))
    return rf.Interactions(*ids, users.ravel(), items.ravel(), np.tile(base["ratings"], n_copies))


def read_memory_bytes(field: str) -> int:
    """Return `field` of /proc/self/status in bytes. Linux only."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure_model(name: str, n_copies: int, threads: int, rounds: int) -> dict[str, Any]:
    """Return the best time to fit (and, for ALS, to recommend), its serial part, and the memory use."""
    baseline_bytes, data, parallel_seconds = read_memory_bytes("VmRSS"), replicate_events(n_copies), [0.0]
    if name != "biased MF":
        data = rf.Interactions(data.users, data.catalogue, data.user_index, data.item_index)

    @contextlib.contextmanager
    def time_parallel_region(n_tasks: int) -> Iterator[Any]:
        with open_progress_bar(n_tasks) as advance_progress:
            start = time.perf_counter()
            yield advance_progress
            parallel_seconds[0] += time.perf_counter() - start

    def measure_best_time(call: Any) -> dict[str, float]:
        samples = []
        for _ in range(rounds):
            parallel_seconds[0], start = 0, time.perf_counter()
            call()
            samples.append((seconds := time.perf_counter() - start, seconds - parallel_seconds[0]))
        return dict(zip(("seconds", "serial"), min(samples), strict=True))

    parallel.open_progress_bar = time_parallel_region  # `run_tasks` opens one around every parallel region
    Path("/proc/self/clear_refs").write_text("5")  # reset the peak RSS
    input_bytes, model = (
        sum(column.nbytes for column in get_event_columns(data).values()),
        MODELS[name](threads=threads),
    )

    def fit() -> None:
        nonlocal model
        model = model.with_settings()  # free the previous fit, so that the peak includes only one
        model.fit(data)

    results = {name: measure_best_time(fit)}
    if name == "ALS":
        results["top 10 for everyone"] = measure_best_time(model.recommend)
    encoder = Encoder()
    encoder.encode(get_fitted_model(model))
    retained_bytes = sum(array.nbytes for array in encoder.arrays) + 80 * data.n_users * (name == "ALS")
    return {
        job: times | {"peak": read_memory_bytes("VmHWM") - baseline_bytes, "given": input_bytes, "kept": retained_bytes}
        for job, times in results.items()
    }


def main() -> None:
    """Save the measurements as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("--only", choices=("threads", "size"))
    arguments = parser.parse_args()
    results = json.loads(arguments.json.read_text()) if arguments.json.exists() else {}
    configurations = {"threads": {"one thread": (1, 1, 3), "two threads": (1, 2, 3)}, "size": {"100M": (10, 2, 1)}}
    for label, configuration in (
        configurations[arguments.only] if arguments.only else configurations["threads"] | configurations["size"]
    ).items():
        for name in MODELS:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                for job, measurements in pool.apply(measure_model, (name, *configuration)).items():
                    results.setdefault(job, {})[label] = {
                        key: float(f"{value:.4g}") for key, value in measurements.items()
                    }
                    print(job, label, results[job][label], flush=True)
    arguments.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()

"""Measure how the default models grow with the data, and how they handle the extreme shapes of real logs.

Each case runs in a new process. Linux only.
"""

import argparse
import json
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import recfast as rf
from bench import real, synthetic
from bench.jobs.registry import THREADS
from bench.scaling import read_memory_bytes
from recfast.models.ensemble.defaults import build_default_hybrid

Measurements = dict[str, float]


def measure_seconds(call: Callable[[], Any]) -> float:
    """Return the time of one `call`."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def generate_pairs(n_users: int, n_items: int, n_events: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the users and the items of synthetic events."""
    events = synthetic.generate_events(n_users, n_items, n_events)
    return events["users"], events["items"]


def measure_fit(model: rf.Model[Any], users: np.ndarray, items: np.ndarray) -> Measurements:
    """Return the time, the peak RSS and the file size of a fit."""
    events = rf.Interactions.from_arrays(users, items)
    model.fit(events.select(np.arange(len(events)) < 100))  # imports the libraries
    Path("/proc/self/clear_refs").write_text("5")  # reset the peak RSS
    results = {"fit, s": measure_seconds(lambda: model.fit(events)), "peak, GB": read_memory_bytes("VmHWM") / 1e9}
    with tempfile.TemporaryDirectory() as directory:
        model.save(path := Path(directory, "model"))
        return results | {"file, MB": path.stat().st_size / 1e6}


def measure_requests(model: rf.Model[Any]) -> Measurements:
    """Return the median time of a request, of a one-event update, and of the request after it."""
    rng = np.random.default_rng(0)
    users = model.users[rng.integers(len(model.users), size=300)]
    requests = [measure_seconds(lambda user=user: model.recommend(user)[user]) for user in users]
    updates, next_requests = [], []
    for user in users[:15]:
        event = rf.Interactions.from_arrays([user], model.recommend(user)[user][:1])
        updates.append(measure_seconds(lambda event=event: model.update(event)))
        next_requests.append(measure_seconds(lambda user=user: model.recommend(user)))
    samples = {"request, ms": requests, "update, ms": updates, "next request, ms": next_requests}
    return {name: 1e3 * statistics.median(seconds) for name, seconds in samples.items()}


def measure_default_model(name: str, size: int | str) -> Measurements:
    """Measure the default model `name` on a real data set, or on `size` x (20k users, 30k items, 150k events)."""
    model = (rf.GraphFilter() if name == "graph filter" else build_default_hybrid(None)).with_settings(threads=THREADS)
    if isinstance(size, str):
        train = real.load_test_split(size)[0]
        pairs = train.user_index, train.item_index
    else:
        pairs = generate_pairs(20_000 * size, 30_000 * size, 150_000 * size)
    results = measure_fit(model, *pairs)
    return results | {"all users, s": min(measure_seconds(model.recommend) for _ in range(2))} | measure_requests(model)


def measure_one_event_users(n_items: int) -> Measurements:
    """Fit 3M users with 3.3M events."""
    rng = np.random.default_rng(0)
    users = np.append(np.arange(3_000_000), rng.integers(200_000, size=300_000))
    items = rng.choice(n_items, len(users), p=synthetic.generate_zipf_probabilities(n_items, 0.9, rng))
    model = rf.GraphFilter(threads=THREADS)
    return measure_fit(model, users, items) | measure_requests(model)


def measure_long_history(length: int) -> Measurements:
    """Fit rank 16 on 200k events, plus one user with `length` items."""
    users, items = generate_pairs(20_000, 50_000, 200_000)
    users, items = np.append(users, np.full(length, 20_000)), np.append(items, np.arange(length))
    return measure_fit(rf.GraphFilter(rank=16, threads=THREADS), users, items)


def measure_ubiquitous_item(n_users: int) -> Measurements:
    """Fit user kNN on about 5 uniformly drawn items per user, plus one item that every user has."""
    rng = np.random.default_rng(0)
    users = np.append(rng.integers(n_users, size=5 * n_users), np.arange(n_users))
    items = np.append(rng.integers(1, n_users // 2, size=5 * n_users), np.zeros(n_users, np.int64))
    return measure_fit(rf.UserKNN(threads=THREADS), users, items)


CASES: dict[str, tuple[Any, ...]] = {
    **{
        f"{name}, {label}": (measure_default_model, name, size)
        for name in ("graph filter", "hybrid")
        for label, size in {"Gowalla": "gowalla", "150k events": 1, "1.5M events": 10}.items()
    },
    "graph filter, 3M users, 100k items": (measure_one_event_users, 100_000),
    "graph filter, 3M users, 1M items": (measure_one_event_users, 1_000_000),
    "rank 16, 200k events": (measure_long_history, 0),
    "rank 16, and a user with 50k items": (measure_long_history, 50_000),
    "user kNN, 30k users share an item": (measure_ubiquitous_item, 30_000),
    "user kNN, 300k users share an item": (measure_ubiquitous_item, 300_000),
}


def main() -> None:
    """Run the cases whose name contains a pattern."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--json", type=Path, help="a file to write, or to update with these cases")
    arguments = parser.parse_args()
    results = json.loads(arguments.json.read_text()) if arguments.json and arguments.json.exists() else {}
    for name, (measure, *parameters) in CASES.items():
        if arguments.pattern in name:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                results[name] = {key: float(f"{value:.3g}") for key, value in pool.apply(measure, parameters).items()}
            print(name, results[name], flush=True)
    if arguments.json:
        lines = (f"{json.dumps(name)}: {json.dumps(results[name])}" for name in CASES if name in results)
        arguments.json.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()

"""Measure the Ctrl-C latency of each long-running call at 10M events. Fail if it exceeds `MAX_LATENCY_SECONDS`."""

import contextlib
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

import recfast as rf
from bench import synthetic
from bench.large_ease import build_interactions
from bench.matrix.cases import Case
from bench.matrix.models import FITS

MAX_LATENCY_SECONDS = 0.5


def find_longest_signal_gap(call: Callable[[], Any]) -> tuple[float, float]:
    """Return the duration of `call`, and the start of its longest interval without signal handling, in seconds."""
    timestamps = [time.perf_counter()]
    signal.signal(signal.SIGALRM, lambda *_: timestamps.append(time.perf_counter()))
    signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
    call()
    signal.setitimer(signal.ITIMER_REAL, 0)
    gaps = np.diff([*timestamps, time.perf_counter()])
    return float(gaps.sum()), float(gaps[: gaps.argmax()].sum())


def measure_interrupt_latency(call: Callable[[], Any], delay: float) -> float:
    """Send SIGINT after `delay` seconds, and return the seconds until `call` has joined its threads and raised."""
    timer, start = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)), time.perf_counter()
    latency = None
    with contextlib.suppress(KeyboardInterrupt):
        timer.start()
        call()
        latency = 0.0  # `call` returned before the signal
        time.sleep(delay + 1)
    return time.perf_counter() - start - delay if latency is None else latency


def build_calls() -> dict[str, Callable[[], Any]]:
    """Return the calls by name. EASE gets a smaller catalogue, large enough for its largest tiles."""
    data, string_data = Case("10M", False, 1), Case("10M", True, 1)
    ratings, output_path = data.ratings, synthetic.CACHE_DIRECTORY / "interrupted"
    models = {name: build_model(data) for name, (build_model, _) in FITS.items() if name != "EASE"} | {
        "BiasedMF": rf.BiasedMF()
    }
    semicolon_path = synthetic.CACHE_DIRECTORY / "events-with-semicolons.csv"
    semicolon_path.write_bytes(string_data.get_file("csv").read_bytes().replace(b",", b";"))
    vectors, als = np.random.default_rng(0).random((1_000_000, 64), np.float32), rf.ALS(epochs=1).fit(ratings)
    recommendations, texts = (
        als.recommend(k=100),
        [f"w{n % 50_000} w{n % 777} v{n % 9999} the end" for n in range(500_000)],
    )
    ids, repeated = (
        string_data.frame["user"].to_numpy(),
        replace(ratings, times=ratings.times + np.ptp(ratings.times) + 1),
    )
    calls: dict[str, Callable[[], Any]] = {
        "from_frame": lambda: rf.Interactions.from_frame(string_data.frame),
        "from_arrays, strings": lambda: rf.Interactions.from_arrays(ids, ids),
        "read comma CSV": lambda: rf.read_interactions(string_data.get_file("csv")),
        "read semicolon CSV": lambda: rf.read_interactions(semicolon_path),
        "read Parquet": lambda: rf.read_interactions(string_data.get_file("parquet")),
        "text features": lambda: rf.ItemFeatures.from_frame({"id": range(len(texts)), "text": texts}, text="text"),
        "top_k": lambda: rf.top_k(vectors[:2000], vectors, 10),
        "update": lambda: als.with_settings().fit(ratings).update(ratings),
        "evaluate": lambda: rf.evaluate(als, repeated, [10, 100], repeats="allow"),
        "fit EASE": lambda: rf.EASE().fit(build_interactions(15_000)),
        "fit GraphFilter, rank 2,000": lambda: rf.GraphFilter(rank=2000).fit(build_interactions(5000)),
        "save": lambda: als.save(output_path),
    }
    for split in (rf.split.by_time, rf.split.at_random, rf.split.leave_last_out):
        calls[split.__name__] = lambda split=split: split(ratings)
    for suffix in (".csv", ".parquet"):
        calls[f"export {suffix}"] = lambda suffix=suffix: recommendations.save(output_path.with_suffix(suffix))
    for name, model in models.items():
        calls[f"fit {name}"] = lambda model=model: model.fit(ratings)
        calls[f"recommend {name}"] = model.recommend
    return calls


def main() -> None:
    """Interrupt each call at the start of its longest gap, and at its midpoint. An argument filters calls by regex."""
    latencies = []
    for name, call in build_calls().items():
        if re.search("".join(sys.argv[1:]), name):
            seconds, gap_start = find_longest_signal_gap(call)
            latencies.append(max(measure_interrupt_latency(call, delay) for delay in (gap_start + 0.02, seconds / 2)))
            print(f"{name:28} duration {seconds:6.2f} s, interrupt latency {latencies[-1]:.2f} s", flush=True)
    sys.exit(max(latencies) > MAX_LATENCY_SECONDS)


if __name__ == "__main__":
    main()

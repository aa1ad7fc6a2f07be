"""Time the cells, print each result, and save the results as JSON."""

import argparse
import compileall
import contextlib
import io
import json
import re
import statistics
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from threadpoolctl import ThreadpoolController

import recfast as rf
from bench.jobs.registry import THREADS, Job
from bench.matrix import iter_cells
from bench.side_by_side import format_duration, get_processor_name

MIN_SAMPLE_SECONDS = 0.03  # a shorter call is repeated
LONG_CALL_SECONDS = 1.0  # a slower peer is timed once, without a warm-up
COOLDOWN_SECONDS = 0.12  # lets the previous library's threads stop busy-waiting


def measure_job(job: Job, with_peers: bool, thread_pools: ThreadpoolController) -> dict[str, float]:
    """Return each library's median seconds per call, over three rounds."""

    def time_call(name: str, call: Callable[[], Any], repeats: int) -> float:
        time.sleep(COOLDOWN_SECONDS)
        with thread_pools.limit(limits=1, user_api="blas") if name == "implicit" else contextlib.nullcontext():
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            return (time.perf_counter() - start) / repeats

    calls = {"recfast": job.run} | (job.peers if with_peers else {})
    warmup_seconds = {name: time_call(name, call, 1) for name, call in calls.items()}
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(3):
        for name, call in calls.items():
            last_seconds = times[name][-1] if times[name] else warmup_seconds[name]
            if last_seconds < LONG_CALL_SECONDS or (not times[name] and (name == "recfast" or job.peers_need_warmup)):
                times[name].append(time_call(name, call, min(int(MIN_SAMPLE_SECONDS / last_seconds) + 1, 500)))
    return {name: statistics.median(samples or [warmup_seconds[name]]) for name, samples in times.items()}


def main() -> None:
    """Run the cells whose description matches a pattern."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression")
    parser.add_argument("--json", type=Path, help="a file to write, or to update with these cells")
    parser.add_argument("--scale", type=float, default=1.0, help="the scale factor of the large inputs")
    parser.add_argument("--seed", type=int, default=1, help="the seed of the drawn shapes; tune on another one")
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # suppress the peers' warnings
    compileall.compile_dir(rf.__path__[0], quiet=1)  # as an install does
    has_saved_results = arguments.json and arguments.json.exists()
    results = json.loads(arguments.json.read_text())["cells"] if has_saved_results else {}
    cells = {" | ".join(cell[:3]): cell for cell in iter_cells(arguments.scale, arguments.seed)}
    thread_pools = ThreadpoolController()
    for name in filter(re.compile(arguments.pattern).search, cells):
        with contextlib.redirect_stdout(io.StringIO()):  # suppress the peers' progress bars
            seconds = measure_job(cells[name].build_job(), not arguments.no_peers, thread_pools)
        results[name] = {library: float(f"{value:.3g}") for library, value in seconds.items()}
        recfast_seconds, fastest = seconds.pop("recfast"), min(seconds, key=seconds.__getitem__, default=None)
        comparison = f"{seconds[fastest] / recfast_seconds:6.2f}x {fastest}" if fastest else ""
        print(f"{name:80}{format_duration(recfast_seconds):>10}{comparison}", flush=True)
        if arguments.json:
            machine = {"processor": get_processor_name(), "simd": rf.simd_level(), "threads": THREADS}
            lines = [f"{json.dumps(name)}: {json.dumps(results[name])}" for name in cells if name in results]
            arguments.json.write_text(
                f'{{"machine": {json.dumps(machine)}, "cells": {{\n' + ",\n".join(lines) + "\n}}\n"
            )


if __name__ == "__main__":
    main()

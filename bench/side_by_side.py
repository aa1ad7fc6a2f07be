"""Time recfast and its peers in alternation, and print a table of the median ratios."""

import argparse
import contextlib
import io
import json
import platform
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

import recfast as rf
from bench.jobs import JOBS, THREADS, Job


def time_call(name: str, call: Callable[[], Any]) -> tuple[float, Any]:
    """Return the seconds and the result of `call`. The delay lets the previous library's threads stop busy-waiting."""
    time.sleep(0.3)
    with threadpool_limits(1, "blas") if name == "implicit" else contextlib.nullcontext():
        start = time.perf_counter()
        result = call()
        return time.perf_counter() - start, result


def measure_job(job: Job, rounds: int, with_peers: bool) -> dict[str, Any]:
    """Return each library's median seconds and quality, and the median ratio to the fastest peer."""
    calls = {"recfast": job.run} | (job.peers if with_peers else {})
    qualities = {name: job.format_quality(time_call(name, call)[1]) for name, call in calls.items()}  # also warms up
    samples = [{name: time_call(name, call)[0] for name, call in calls.items()} for _ in range(rounds)]
    medians = {
        name: float(f"{statistics.median(sample[name] for sample in samples) / job.n_requests:.3g}") for name in calls
    }
    fastest = min(list(medians)[1:], key=medians.__getitem__, default=None)
    ratio = fastest and round(statistics.median(sample[fastest] / sample["recfast"] for sample in samples), 2)
    return {"seconds": medians, "quality": qualities, "ratio": ratio, "rounds": rounds}


def format_table_cells(result: dict[str, Any]) -> list[str]:
    """Format `result` as three table cells: recfast, its peers and the ratio."""
    qualities = result["quality"]
    cells = {
        name: format_duration(seconds) + f" ({qualities[name]})" * bool(qualities[name])
        for name, seconds in result["seconds"].items()
    }
    return [cells.pop("recfast"), "; ".join(map(" ".join, cells.items())), f"{result['ratio']:.2f}x" if cells else ""]


def format_duration(seconds: float) -> str:
    """Format `seconds` with three significant digits, in s, ms or µs."""
    unit, factor = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * factor:.3g} {unit}"


def get_processor_name() -> str:
    """Return the CPU model name."""
    cpuinfo = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return match[1] if match else platform.processor() or platform.machine()


def main() -> None:
    """Run the named jobs, or all of them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1.0, help="the scale factor of the data size")
    parser.add_argument("--json", type=Path, help="a file to write, or to update with these jobs")
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    print(f"{get_processor_name()}, {rf.simd_level()}, {THREADS} threads, median of {arguments.rounds}\n")
    print("| job | recfast | peers | ratio |\n|---|---|---|---|")
    results = json.loads(arguments.json.read_text()) if arguments.json and arguments.json.exists() else {}
    for name in arguments.jobs or JOBS:
        with contextlib.redirect_stdout(io.StringIO()):  # suppress the peers' progress bars
            results[name] = measure_job(JOBS[name](arguments.scale), arguments.rounds, not arguments.no_peers)
        print(f"| {' | '.join([name, *format_table_cells(results[name])])} |", flush=True)
        if arguments.json:
            lines = (f"{json.dumps(job)}: {json.dumps(results[job])}" for job in JOBS if job in results)
            arguments.json.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()

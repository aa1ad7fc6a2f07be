"""Time file reads and writes against pandas: `python -m bench.files`. A ratio above 1 means that recfast is faster."""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import recfast as rf
from bench import synthetic

SIZES = {"100k": 100_000, "1M": 1_000_000, "10M": 10_000_000}
FORMATS = {"csv": "csv", "quoted-csv": "csv", "iso-csv": "csv", "parquet": "parquet", "jsonl": "jsonl"}
ID_TYPES = ("integer", "string")
MAX_JSON_ROWS = 1_000_000
ROUND_COUNT, LIST_LENGTH = 5, 10
# ru_maxrss would include the parent's peak. Arguments: the library, the path and the format.
MEMORY_SCRIPT = """
import re, sys
from pathlib import Path
from bench.files import READERS
READERS[sys.argv[1]](Path(sys.argv[2]), sys.argv[3])
print(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
"""


def make_ids(row_count: int, id_type: str) -> tuple[np.ndarray, np.ndarray]:
    """Return user ids, one per `LIST_LENGTH` rows, and item ids, one per 200 rows."""
    users, items = np.arange(row_count // LIST_LENGTH), np.arange(row_count // 200)
    to_strings = np.frompyfunc("id-{:07}".format, 1, 1)
    return (users, items) if id_type == "integer" else (to_strings(users), to_strings(items))


def make_input(row_count: int, id_type: str, format: str) -> Path:
    """Return the path of a cached file of events with ratings and times."""
    import polars as pl

    path = synthetic.CACHE_DIRECTORY / f"files-{row_count}-{id_type}-{format}.{FORMATS[format]}"
    if path.exists():
        return path
    rng = np.random.default_rng(0)
    users, items = (
        pl.Series(ids.tolist()).gather(
            rng.choice(len(ids), row_count, p=synthetic.generate_zipf_probabilities(len(ids), 0.9, rng))
        )
        for ids in make_ids(row_count, id_type)
    )
    ratings, times = rng.integers(1, 6, row_count), 1_600_000_000 + rng.integers(10**8, size=row_count)
    frame = pl.DataFrame({"user": users, "item": items, "rating": ratings, "time": times})
    if format == "iso-csv":
        frame = frame.with_columns(pl.from_epoch("time"))
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(".partial")
    if FORMATS[format] == "csv":
        quote_style = "always" if format == "quoted-csv" else "never"
        frame.write_csv(temporary_path, quote_style=quote_style, datetime_format="%Y-%m-%dT%H:%M:%S")
    else:
        (frame.write_parquet if format == "parquet" else frame.write_ndjson)(temporary_path)
    return temporary_path.replace(path)


def make_recommendations(row_count: int, id_type: str, needs_quotes: bool) -> rf.Recommendations:
    """Return random recommendations. With `needs_quotes`, the items have titles that contain commas and quotes."""
    rng, (users, items) = np.random.default_rng(0), make_ids(row_count, id_type)
    shape = len(users), LIST_LENGTH
    indices = rng.choice(len(items), shape, p=synthetic.generate_zipf_probabilities(len(items), 0.9, rng)).astype(
        np.int32
    )
    top = rf.TopK(indices, rng.random(shape, np.float32), np.full(len(users), LIST_LENGTH, np.int32))
    titles = [f'Record {item}, 12" vinyl' for item in items] if needs_quotes else None
    table = rf.ItemFeatures.from_matrix(np.ones((len(items), 1)), items, titles)
    return rf.Recommendations(rf.Ids(users), table.ids, top, np.zeros(len(users), np.bool_), table)


def read_with_pandas(path: Path, format: str) -> Any:
    """Read the file, parse ISO times and factorize the two id columns."""
    import pandas as pd

    from bench.matrix.data import factorize_ids

    if FORMATS[format] == "csv":
        return factorize_ids(pd.read_csv(path, parse_dates=["time"] if format == "iso-csv" else None))
    return factorize_ids(pd.read_parquet(path) if format == "parquet" else pd.read_json(path, lines=True))


def write_with_pandas(frame: Any, path: Path) -> None:
    """Write `frame` in the format of the suffix, and fsync it as recfast does."""
    if path.suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        (frame.to_csv if path.suffix == ".csv" else frame.to_parquet)(path, index=False)
    with path.open("ab") as stream:
        os.fsync(stream.fileno())


READERS: dict[str, Callable[[Path, str], Any]] = {
    "recfast": lambda path, _: rf.read_interactions(path),
    "pandas": read_with_pandas,
}


def time_calls(calls: list[Callable[[], Any]], round_counts: tuple[int, int]) -> list[float]:
    """Return the median seconds of each call. The calls alternate."""
    durations: list[list[float]] = [[] for _ in calls]
    for round_index, index in itertools.product(range(max(round_counts)), range(len(calls))):
        if round_index < round_counts[index]:
            start = time.perf_counter()
            calls[index]()
            durations[index].append(time.perf_counter() - start)
    return list(map(statistics.median, durations))


def time_read(row_count: int, id_type: str, format: str) -> list[float]:
    """Return recfast's and pandas' seconds."""
    path = make_input(row_count, id_type, format)
    return time_calls([lambda read=read: read(path, format) for read in READERS.values()], (ROUND_COUNT, ROUND_COUNT))


def time_write(row_count: int, id_type: str, format: str) -> list[float]:
    """Return recfast's and pandas' seconds. pandas' frame is built before the timer starts."""
    recommendations = make_recommendations(row_count, id_type, format == "quoted-csv")
    frame = recommendations.to_frame("pandas", titles=True)
    with tempfile.TemporaryDirectory(dir=synthetic.CACHE_DIRECTORY) as directory:
        paths = [Path(directory, f"{library}.{FORMATS[format]}") for library in READERS]
        calls = [lambda: recommendations.save(paths[0]), lambda: write_with_pandas(frame, paths[1])]
        return time_calls(calls, (ROUND_COUNT, 1 if row_count >= SIZES["1M"] and format != "parquet" else ROUND_COUNT))


def measure_read_memory(row_count: int, id_type: str, format: str) -> list[float]:
    """Return recfast's and pandas' peak RSS in MB, imports included, each from a fresh process. Linux only."""
    path = make_input(row_count, id_type, format)
    search_path = os.pathsep.join(str(Path(file).parents[1]) for file in (rf.__file__, __file__))
    command, environment = [sys.executable, "-P", "-c", MEMORY_SCRIPT], os.environ | {"PYTHONPATH": search_path}
    return [int(subprocess.check_output([*command, name, path, format], env=environment)) * 1024e-6 for name in READERS]


OPERATIONS = {"read": time_read, "write": time_write, "memory": measure_read_memory}


def main() -> None:
    """Print a Markdown table of seconds or MB."""
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="For another recfast package: PYTHONPATH=ITS_PARENT:. python -P -m bench.files"
    )
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--operations", nargs="+", choices=OPERATIONS, default=["read", "write"])
    parser.add_argument("--json", type=Path, help="a file to update with these results")
    options = parser.parse_args()
    results = json.loads(options.json.read_text()) if options.json and options.json.exists() else {}
    synthetic.CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    print(f"recfast from {Path(rf.__file__).parent}", file=sys.stderr)
    print("| operation | format | rows | ids | recfast | pandas | pandas / recfast |\n|---|---|--:|---|--:|--:|--:|")
    for case in itertools.product(options.operations, options.formats, options.sizes, ID_TYPES):
        operation, format, size, id_type = case
        if (format == "jsonl" and SIZES[size] > MAX_JSON_ROWS) or (operation, format) == ("write", "iso-csv"):
            continue
        values = [float(f"{value:.3g}") for value in OPERATIONS[operation](SIZES[size], id_type, format)]
        results[" ".join(case)] = values
        print(f"| {' | '.join(map(str, [*case, *values]))} | {values[1] / values[0]:.2f} |", flush=True)
        if options.json:
            options.json.write_text(json.dumps(results).replace("], ", "],\n ") + "\n")


if __name__ == "__main__":
    main()

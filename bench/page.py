"""Write docs/benchmarks.md and its chart from the saved results."""

import json
import statistics
from collections.abc import Iterable
from pathlib import Path
from string import Template

import numpy as np
from matplotlib.figure import Figure

from bench.files import SIZES
from bench.jobs import JOBS
from bench.side_by_side import format_duration, format_table_cells

BENCH_DIRECTORY = Path(__file__).parent
DOCS_DIRECTORY = BENCH_DIRECTORY.parent / "docs"
INTERFACE_LABELS = {
    "arrays": "array kernels",
    "data": "reading, splits, features",
    "models": "requests",
    "command line": "commands",
}


def format_table(header: str, rows: Iterable[Iterable[str]]) -> str:
    """Format `header` and `rows` as a Markdown table."""
    return "\n".join(
        [f"| {header} |", "|---" * (header.count("|") + 1) + "|", *(f"| {' | '.join(row)} |" for row in rows)]
    )


def compute_speedups(cells: dict[str, dict[str, float]]) -> dict[str, tuple[float, str]]:
    """Return the speedup over the fastest peer and that peer's name, for each cell that has a peer."""
    fastest = {
        name: min(list(seconds)[1:], key=seconds.__getitem__) for name, seconds in cells.items() if len(seconds) > 1
    }
    return {name: (cells[name][peer] / cells[name]["recfast"], peer) for name, peer in fastest.items()}


def is_small_input(name: str) -> bool:
    """Return whether the cell `name` has about 100 input rows, so that it measures call overhead."""
    return any(f" {size}" in name for size in ("100 events", "100 items", "100 users", "100 draws"))


def format_matrix_section(cells: dict[str, dict[str, float]]) -> str:
    """Format the cell counts by input size, and the cells in which a peer is faster."""
    speedups, counts = compute_speedups(cells), []
    for label, is_small in (("100 rows", True), ("larger", False)):
        ratios = np.array([ratio for name, (ratio, _) in speedups.items() if is_small_input(name) == is_small])
        shares = (
            f"{mask.sum()} ({mask.mean():.0%})" for mask in (ratios >= 2, (ratios >= 1) & (ratios < 2), ratios < 1)
        )
        counts.append([label, str(len(ratios)), *shares, f"{np.median(ratios):.1f}x"])
    slower_rows = (
        [name, format_duration(cells[name]["recfast"]), "{:.2f}x {}".format(*speedups[name])]
        for name in sorted(speedups, key=lambda name: (is_small_input(name), speedups[name]))
        if speedups[name][0] < 1
    )
    return "\n\n".join(
        [
            format_table("inputs | cells with a peer | 2x or more | 1x to 2x | slower | median", counts),
            "Cells in which a peer is faster:",
            format_table("operation | interface | case | recfast | ratio", slower_rows),
        ]
    )


def format_drawn_table(cells: dict[str, dict[str, float]]) -> str:
    """Format each operation's median and worst speedup over its shapes."""
    by_operation: dict[str, list[tuple[float, str, str]]] = {}
    for name, (ratio, peer) in compute_speedups(cells).items():
        operation, _, shape = name.split(" | ")
        by_operation.setdefault(operation, []).append((ratio, peer, shape))
    rows = []
    for operation, runs in by_operation.items():
        ratios, peers, _ = zip(*runs, strict=True)
        median, worst = f"{statistics.median(ratios):.1f}x", f"{min(ratios):.1f}x"
        rows.append([operation, ", ".join(sorted(set(peers))), median, worst, min(runs)[2]])
    return format_table("operation | fastest peers | median | worst | worst shape", rows)


def format_growth_table(results: dict[str, dict[str, float]]) -> str:
    """Format one row per case, and one column per measurement."""
    columns = list(dict.fromkeys(column for values in results.values() for column in values))
    rows = (
        [case, *(f"{values[key]:g}" if key in values else "" for key in columns)] for case, values in results.items()
    )
    return format_table(" | ".join(["case", *columns]), rows)


def format_candidates_table(results: dict[str, dict[str, list[float]]]) -> str:
    """Format the recall of each model, for the data sets on which two stages change it."""
    rows = (
        [name, *(f"{staged:.4f} of {full:.4f} ({staged / full - 1:+.2%})" for staged, full in recalls.values())]
        for name, recalls in results.items()
        if any(staged != full for staged, full in recalls.values())
    )
    return format_table("data | graph filter | hybrid", rows)


def format_scaling_row(name: str, runs: dict[str, dict[str, float]]) -> list[str]:
    """Format the scaling measurements of the job `name` as a table row."""
    one_thread, two_threads, large = (runs[label] for label in ("one thread", "two threads", "100M"))
    return [
        name,
        format_duration(two_threads["seconds"]),
        f"{one_thread['seconds'] / two_threads['seconds']:.2f}x",
        f"{two_threads['serial'] / two_threads['seconds']:.1%}",
        f"{format_duration(large['seconds'])} ({large['seconds'] / two_threads['seconds']:.1f}x)",
        f"{large['peak'] / 1e9:.2f} of {(2 * large['given'] + large['kept']) / 1e9:.2f}",
    ]


def build_files_table(results: dict[str, list[float]]) -> str:
    """Return pandas' time or memory over recfast's, with a row per operation and format."""
    rows: dict[str, dict[str, list[str]]] = {}
    for case, (recfast_value, pandas_value) in results.items():
        operation, file_format, size, _ = case.split()
        ratio = f"{pandas_value / recfast_value:.2f}x" + f" ({recfast_value:.0f} MB)" * (operation == "memory")
        rows.setdefault(f"{operation} | {file_format}", {size: [] for size in SIZES})[size].append(ratio)
    cells = ([name, *map(", ".join, row.values())] for name, row in rows.items())
    return format_table(" | ".join(["operation | format", *(f"{size} rows" for size in SIZES)]), cells)


def plot_speedups(cells: dict[str, dict[str, float]]) -> None:
    """Save a strip plot of the speedups, with one point per cell."""
    categories = [*INTERFACE_LABELS.values(), "fitting"]
    axes = Figure(figsize=(8, 3.2), layout="constrained").subplots()
    for is_small, label, color in ((False, "larger inputs", "#332288"), (True, "100 rows", "#cc6677")):
        speedups = {
            name: ratio for name, (ratio, _) in compute_speedups(cells).items() if is_small_input(name) == is_small
        }
        rows = [
            4 if name.startswith("fit ") and "models" in name else list(INTERFACE_LABELS).index(name.split(" | ")[1])
            for name in speedups
        ]
        jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(rows))
        axes.scatter(list(speedups.values()), rows + jitter, 14, color, label=label, alpha=0.8, linewidths=0)
    for ratio, style in ((1, "-"), (2, ":")):
        axes.axvline(ratio, color="grey", linestyle=style, linewidth=1)
    axes.set(
        xscale="log", xlabel="speedup over the fastest peer", yticks=range(len(categories)), yticklabels=categories
    )
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
    axes.figure.savefig(DOCS_DIRECTORY / "speed.svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))


def main() -> None:
    """Render the template bench/page.md."""
    results = {
        path.stem: json.loads(path.read_text())
        for path in sorted((BENCH_DIRECTORY / "results").glob("*.json"), reverse=True)
    }
    all_cells = results["matrix-avx2"]["cells"]
    drawn_cells = {name: seconds for name, seconds in all_cells.items() if " | drawn | " in name}
    cells = {name: seconds for name, seconds in all_cells.items() if name not in drawn_cells}
    jobs = ([f"`{name}`: {JOBS[name].__doc__}", *format_table_cells(run)] for name, run in results["jobs-avx2"].items())
    scaling = (format_scaling_row(*job) for job in results["scaling"].items())
    page = Template((BENCH_DIRECTORY / "page.md").read_text(encoding="utf-8")).substitute(
        drawn=format_drawn_table(drawn_cells),
        growth=format_growth_table(results["growth"]),
        candidates=format_candidates_table(results["candidates"]),
        jobs=format_table("job | recfast | peers | ratio", jobs),
        files=build_files_table(results["files"]),
        matrix=format_matrix_section(cells),
        scaling=format_table(
            "job | 10M events | over one thread | serial | 100M events | peak GB, of the budget", scaling
        ),
    )
    (DOCS_DIRECTORY / "benchmarks.md").write_text(page, encoding="utf-8")
    plot_speedups(cells)


if __name__ == "__main__":
    main()

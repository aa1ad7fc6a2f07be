"""Time a git revision and the working tree in alternation, and fail on a regression that exceeds the noise.

Both are built the same way, and run the working tree's benchmarks on the same data.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
TOLERANCE = 1.10


def is_slower(before: list[float], after: list[float]) -> bool:
    """Return whether the best time in `after` exceeds all of `before`, and `TOLERANCE` times the best of them."""
    return min(after) > max(before) and min(after) > TOLERANCE * min(before)


def install_revision(revision: str | None, directory: Path) -> Path:
    """Install `revision`, or the working tree if it is None, under `directory`. Return the installation path."""
    source, site = directory / "source", directory / "site"
    source.mkdir(parents=True)
    if revision:
        subprocess.run(["git", "archive", "-o", directory / "source.tar", revision], cwd=ROOT, check=True)
        subprocess.run(["tar", "-xf", directory / "source.tar", "-C", source], check=True)
    else:
        list_command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        for name in subprocess.check_output(list_command, cwd=ROOT, text=True).split("\0"):
            if (ROOT / name).is_file():
                (source / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, source / name)
    subprocess.run([sys.executable, "-m", "pip", "install", "-qq", "--no-deps", "--target", site, source], check=True)
    return site


def run_benchmarks(site: Path, pytest_arguments: list[str], must_pass: bool) -> dict[str, float]:
    """Run the suite on the build in `site`, and return each job's best time. New jobs may fail on an old revision."""
    results = site.parent / "results.json"
    results.unlink(missing_ok=True)
    command = [sys.executable, "-P", "-m", "pytest", "bench", f"--benchmark-json={results}", *pytest_arguments]
    environment = os.environ | {"PYTHONPATH": f"{site}{os.pathsep}{ROOT}"}
    process = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    jobs = json.loads(results.read_text() or "{}").get("benchmarks") if results.exists() else None
    if not jobs or (must_pass and process.returncode):
        sys.exit(f"the benchmarks failed:\n{process.stdout}{process.stderr}")
    if not all(Path(job["extra_info"]["package"]).is_relative_to(site) for job in jobs):
        sys.exit(f"the benchmarks imported recfast from outside {site}")
    return {job["param"]: job["stats"]["min"] for job in jobs}


def main() -> int:
    """Print the comparison, and return 1 if a job got slower."""
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other options are passed to pytest, such as -k dense."
    )
    parser.add_argument("revision")
    parser.add_argument("--rounds", type=int, default=4, help="the number of suite runs per build")
    arguments, pytest_arguments = parser.parse_known_args()
    times: dict[str, dict[str, list[float]]] = {"before": {}, "after": {}}
    with tempfile.TemporaryDirectory() as temporary_directory:
        sites = {
            "before": install_revision(arguments.revision, Path(temporary_directory, "a")),
            "after": install_revision(None, Path(temporary_directory, "b")),
        }
        for round_index in range(arguments.rounds):
            for build in sorted(sites, reverse=round_index % 2 == 0):  # alternate the order of the builds
                for job, seconds in run_benchmarks(sites[build], pytest_arguments, build == "after").items():
                    times[build].setdefault(job, []).append(seconds)

    print(f"{'best time, ms':24}{arguments.revision[:12]:>12}{'working tree':>14}{'ratio':>8}")
    slower = [job for job, after in times["after"].items() if is_slower(times["before"].get(job, after), after)]
    for job, after in times["after"].items():
        best = min(times["before"].get(job, [float("nan")]))
        marker = "  SLOWER" if job in slower else ""
        print(f"{job:24}{1e3 * best:12.2f}{1e3 * min(after):14.2f}{min(after) / best:8.2f}{marker}")
    print(f"slower: {', '.join(slower)}" if slower else "no regression exceeds the noise")
    return bool(slower)


if __name__ == "__main__":
    sys.exit(main())

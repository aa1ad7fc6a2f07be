"""End-to-end command-line jobs on real data, each in a new process."""

import subprocess
import sys
import tempfile
from pathlib import Path

from bench import real
from bench.jobs.registry import Job, register_job

SURPRISE_SCRIPT = """
import sys
from surprise import SVD, Dataset, Reader
from surprise.model_selection import cross_validate
reader = Reader(line_format="user item rating timestamp", sep=",", rating_scale=(0.5, 5), skip_lines=1)
cross_validate(SVD(), Dataset.load_from_file(sys.argv[1], reader), cv=5, n_jobs=int(sys.argv[2]))
"""


def run_python(*arguments: object) -> str:
    """Run Python with `arguments` in a subprocess, and return its standard output."""
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, check=True).stdout


@register_job
def compare_command(scale: float) -> Job:
    """`recfast compare --report` on ml-latest-small, with 11 models, against 5 folds of Surprise's SVD."""
    ratings, movies = (real.DATA_DIRECTORY / "ml-latest-small" / name for name in ("ratings.csv", "movies.csv"))

    def run_compare() -> str:
        with tempfile.TemporaryDirectory() as directory:
            return run_python(
                "-m", "recfast", "compare", ratings, "--items", movies, "--report", Path(directory, "out.html")
            )

    return Job(
        run_compare,
        {f"Surprise, {n} at a time": lambda n=n: run_python("-c", SURPRISE_SCRIPT, ratings, n) for n in (1, 2)},
    )

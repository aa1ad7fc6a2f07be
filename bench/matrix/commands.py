"""Cells for the command line, against equivalent scripts that use pandas and implicit. Each runs in a new process."""

import functools
from collections.abc import Iterator

from bench import synthetic
from bench.jobs.commands import run_python
from bench.jobs.registry import Job
from bench.matrix.cases import SIZES, Case, Cell, get_case

SCRIPT_PREAMBLE = """
import os, pickle, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"
import numpy as np, pandas as pd
"""
FIT_SCRIPT = """
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse
frame = pd.read_csv(sys.argv[1])
frame = frame[frame["rating"] >= frame["rating"].mean()]
(rows, users), (columns, items) = frame["user"].factorize(), frame["item"].factorize()
seen = sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)))
model = AlternatingLeastSquares(64, 30, 6, iterations=10)
model.fit(seen, show_progress=False)
with open(sys.argv[2], "wb") as file:
    pickle.dump((model, seen, users, items), file)
"""
SERVE_SCRIPT = """
with open(sys.argv[1], "rb") as file:
    model, seen, users, items = pickle.load(file)
query_ids = {query_ids}
indices, scores = {call}
rows = {{"query": np.repeat(query_ids, 10), "item": items[indices.ravel()], "score": scores.ravel()}}
pd.DataFrame(rows).to_csv(sys.argv[2], index=False)
"""


@functools.lru_cache(1)
def build_command_jobs(data: Case) -> dict[str, Job]:
    """Build the jobs that fit ALS on a CSV file and write its results to another."""
    events_path, model_path, peer_model_path, output_path = (
        data.get_file("csv"),
        *(synthetic.CACHE_DIRECTORY / name for name in ("a.recfast", "b.pickle", "out.csv")),
    )

    def build_job(arguments: list[object], script: str, *files: object) -> Job:
        return Job(
            lambda: run_python("-m", "recfast", *arguments),
            {"pandas and implicit": lambda: run_python("-c", SCRIPT_PREAMBLE + script, *files)},
        )

    def build_serving_job(command: list[object], query_ids: str, call: str) -> Job:
        return build_job(
            [*command, "-o", output_path],
            SERVE_SCRIPT.format(query_ids=query_ids, call=call),
            peer_model_path,
            output_path,
        )

    fit, recommend = (
        build_job(["fit", events_path, "--model", "als", "-o", model_path], FIT_SCRIPT, events_path, peer_model_path),
        "model.recommend(query_ids, seen[query_ids])",
    )
    fit.run()
    return {
        "fit": fit,
        "recommend, everyone": build_serving_job(["recommend", model_path], "np.arange(len(users))", recommend),
        "recommend, one user": build_serving_job(
            ["recommend", model_path, "--user", data.frame["user"][0]], "[0]", recommend
        ),
        "similar": build_serving_job(
            ["similar", model_path], "np.arange(len(items))", "model.similar_items(query_ids, 10)"
        ),
        "evaluate": Job(lambda: run_python("-m", "recfast", "evaluate", events_path, "--model", "als"), {}),
    }


def iter_cells(scale: float) -> Iterator[Cell]:
    """Yield each command at each size, with string ids. The peer's "fit" cell must run before its other cells."""
    for key in ((size, True, scale) for size in SIZES):
        for name in ("fit", "recommend, everyone", "recommend, one user", "similar", "evaluate"):
            yield Cell(
                name,
                "command line",
                str(Case(*key)),
                lambda name=name, key=key: build_command_jobs(get_case(*key))[name],
            )

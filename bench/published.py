"""Measure accuracy, time and peak memory on the real test sets, with one process per model.

python -m bench.published gowalla "EASE(80)" "GraphFilter()"
"""

import argparse
import multiprocessing
import resource
import time

import recfast as rf
from bench import real


def measure_model(name: str, expression: str) -> str:
    """Return the table row of the model `expression` on the data set `name`. Ranking covers every user."""
    (train, test), model = real.load_test_split(name), real.parse_model(expression)
    start = time.perf_counter()
    model.fit(train)
    fit_end = time.perf_counter()
    model.recommend(k=20)
    seconds = f"{fit_end - start:.2f} | {time.perf_counter() - fit_end:.2f}"
    report = rf.evaluate(model, test, 20)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    accuracy = f"{report['recall@20']:.4f} | {report['ndcg@20']:.4f}"
    return f"| {name} | `{expression}` | {accuracy} | {seconds} | {gigabytes:.2f} |"


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=real.RANKING_DATASETS)
    parser.add_argument("models", nargs="+", metavar="MODEL", help="a Python expression")
    arguments = parser.parse_args()
    print("| data | model | recall@20 | nDCG@20 | fit, s | rank, s | peak GB |\n|---|---|---|---|---|---|---|")
    for expression in arguments.models:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.apply(measure_model, (arguments.data, expression)), flush=True)


if __name__ == "__main__":
    main()

"""Compare hyperparameters on the validation sets of several real data sets. No test set is used.

    python -m bench.choose_defaults "ALS()" alpha=2,5,10 regularization=10,30

Each cell is the change in nDCG@20 from the first row, in percent.
"""

import argparse
import itertools
import json

import numpy as np

import recfast as rf
from bench import real

N_VALIDATION_USERS = 15_000


def compute_validation_ndcg(model: rf.Model, name: str) -> float:
    """Return nDCG@20 of `model` on the data set `name`, over a fixed sample of the users with training events."""
    train, valid = real.load_validation_split(name)
    users = np.random.default_rng(0).permutation(np.unique(train.user_index))[:N_VALIDATION_USERS]
    return rf.evaluate(model.fit(train), valid.filter(users=train.users[users]), 20)["ndcg@20"]


def main() -> None:
    """Print one row per combination of hyperparameters."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=real.parse_model, help="a Python expression")
    parser.add_argument("hyperparameters", nargs="*", metavar="NAME=VALUES")
    parser.add_argument("--data", nargs="+", choices=real.RANKING_DATASETS, default=real.RANKING_DATASETS)
    arguments = parser.parse_args()
    grid = {name: json.loads(f"[{values}]") for name, values in (text.split("=") for text in arguments.hyperparameters)}
    baseline = np.array([compute_validation_ndcg(arguments.model, name) for name in arguments.data])
    print(f"{'':50}{''.join(f'{name[:7]:>8}' for name in arguments.data)}    mean")
    print(f"{arguments.model!r:50.50}{''.join(f'{value:8.4f}' for value in baseline)}")
    for values in itertools.product(*grid.values()):
        model = arguments.model.with_settings(**dict(zip(grid, values, strict=True)))
        changes = 100 * (np.array([compute_validation_ndcg(model, name) for name in arguments.data]) / baseline - 1)
        print(f"{values!s:50}{''.join(f'{value:8.1f}' for value in (*changes, changes.mean()))}", flush=True)


if __name__ == "__main__":
    main()

"""Compare BiasedMF's default hyperparameters with nearby values, on validation splits of the training data."""

import itertools

import numpy as np

import recfast as rf
from bench import real, synthetic
from recfast.models.factorization import biased_mf_solvers as mf_solvers


def main() -> None:
    """Print the hyperparameters with the lowest validation RMSE, relative to each data set's best."""
    datasets = {name: next(rf.split.k_fold(real.load_movielens(name)))[0] for name in ("100k", "1m", "latest-small")}
    datasets["100 users"] = datasets["100k"].filter(users=range(1, 101))
    datasets["synthetic"] = rf.Interactions.from_arrays(**synthetic.generate_events(14_000, 4_000, 1_000_000))
    splits = [rf.split.at_random(data, 0.1, seed=1) for data in datasets.values()]

    default = (
        mf_solvers.SGD_RATE,
        mf_solvers.SGD_REGULARIZATION,
        mf_solvers.SGD_FINAL_RATE_FRACTION,
        mf_solvers.MIN_INIT_STD,
    )
    grid = list(itertools.product([0.02, 0.03, 0.04, 0.06], [0.02, 0.04, 0.06], [0.02, 0.2], [0.005, 0.03]))
    errors = np.empty((len(grid), len(splits)))
    for row, (rate, regularization, mf_solvers.SGD_FINAL_RATE_FRACTION, mf_solvers.MIN_INIT_STD) in enumerate(grid):
        model = rf.BiasedMF(learning_rate=rate, regularization=regularization)
        errors[row] = [rf.evaluate(model.fit(train), valid, k=1)["rmse"] for train, valid in splits]

    print("(rate, regularization, final rate fraction, minimum initial std):", ", ".join(datasets))
    for row in np.argsort((errors / errors.min(axis=0)).mean(axis=1))[:10]:
        print(grid[row], errors[row].round(4), "<- default" if grid[row] == default else "")


if __name__ == "__main__":
    main()

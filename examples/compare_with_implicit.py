"""Pass a model from another library to `compare`, which requires only `fit` and `recommend`.

Usage: python compare_with_implicit.py [DIRECTORY]. Without a directory, MovieLens-100K is downloaded from GroupLens.
"""

import sys
from pathlib import Path
from typing import Any

from implicit.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits

import recfast as rf


class ImplicitALS:
    """An adapter for implicit's ALS that maps between ids and indices."""

    def fit(self, train: rf.Interactions) -> None:
        """Fit on the ratings of 4 and 5 in `train`."""
        self.train, self.seen = train, sparse.csr_matrix(train.to_sparse())
        with threadpool_limits(1, "blas"):  # as implicit's documentation recommends
            self.model = AlternatingLeastSquares(64, regularization=30, alpha=4, random_state=0)
            self.model.fit((self.seen >= 4).astype("float32"), show_progress=False)

    def recommend(self, users: list[Any], k: int) -> dict[Any, list[Any]]:
        """Return the top `k` items for each of `users` that is in the training data."""
        rows = self.train.users.find("users", users)
        rows = rows[rows >= 0]
        columns, _ = self.model.recommend(rows, self.seen[rows], k)
        return dict(zip(self.train.users[rows], self.train.catalogue[columns], strict=True))


def run_comparison(directory: str | Path | None = None) -> rf.Comparison:
    """Compare `ImplicitALS` with recfast's ALS and EASE on the data in `directory`."""
    train, test = rf.split.at_random(rf.datasets.movielens("100k", directory).interactions)
    return rf.compare({"implicit's ALS": ImplicitALS(), "ALS": rf.ALS(), "EASE": rf.EASE()}, train, test)


if __name__ == "__main__":
    print(run_comparison(*sys.argv[1:2]))

"""The similarity measures of the neighborhood models. Each is a weighted dot product, divided by a normalizer."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from recfast.kernels.linalg.matrices import CSRMatrix
from recfast.kernels.linalg.norms import compute_row_norms
from recfast.kernels.search.neighbors import NeighborIndex, SimilarityNormalizer
from recfast.runtime.validation import FLOAT32, Array, as_contiguous

type Similarity = Literal["cosine", "jaccard", "bm25", "rp3beta"]
SIMILARITIES = ("cosine", "jaccard", "bm25", "rp3beta")
BM25_K1, BM25_B = 1.2, 0.75


@dataclass(frozen=True)
class SimilarityMeasure:
    """The name and hyperparameters of a similarity measure."""

    name: str
    shrinkage: float = 0.0
    beta: float = 0.5


@dataclass(frozen=True, eq=False)
class SimilaritySpace:
    """The rows among which neighbors are found: items by their users, or users by their items."""

    measure: SimilarityMeasure
    rows: CSRMatrix
    columns: CSRMatrix
    """The transpose of `rows`."""
    threads: int | None = 1
    n_nonempty_rows: int | None = None
    """The global number of nonempty rows, if `rows` has only a partition of the columns."""

    def find_nearest(self, queries: CSRMatrix, excluded_rows: Array, k: int, threads: int | None) -> CSRMatrix:
        """Return queries x rows: each query's `k` highest similarities, omitting the row `excluded_rows[query]`."""
        normalizer = self.compute_divisors(queries)
        return self._index.find_neighbors(queries, excluded_rows, normalizer, k, threads, self._column_weights)

    def apply_column_weights(self, queries: CSRMatrix) -> CSRMatrix:
        """Return `queries` with each entry multiplied by the weight of its column."""
        if (weights := self._column_weights) is None:
            return queries
        return queries.with_data(queries.data * weights[queries.indices])

    def compute_divisors(self, queries: CSRMatrix) -> SimilarityNormalizer:
        """Return the denominators of the similarities between `queries` and the rows."""
        name, shrinkage = self.measure.name, np.full(len(queries), self.measure.shrinkage)
        if queries is self.rows and name != "rp3beta":
            query_normalizers = self.row_sizes
        else:
            query_normalizers = self._compute_normalizers(queries, 1.0)
        if name == "jaccard":  # |x|^2 + |y|^2 - x . y
            offsets = query_normalizers + shrinkage
            return SimilarityNormalizer(np.ones(len(queries)), offsets, -1.0, 1.0)
        max_similarity = 1.0 if name == "cosine" else None
        return SimilarityNormalizer(query_normalizers, shrinkage, max_similarity=max_similarity)

    def _compute_normalizers(self, rows: CSRMatrix, exponent: float) -> Array:
        if self.measure.name == "bm25":  # BM25's length normalization, for a term frequency of 1
            relative_sums = rows.compute_row_sums(self.threads) / self._mean_row_sum
            return np.asarray((1 + BM25_K1 * (1 - BM25_B + BM25_B * relative_sums)) / (1 + BM25_K1))
        if self.measure.name == "rp3beta":
            return rows.compute_row_sums(self.threads) ** exponent
        return compute_row_norms("the weights", rows)[1] ** (2 if self.measure.name == "jaccard" else 1)

    @cached_property
    def _n_nonempty_rows(self) -> int:
        return self.n_nonempty_rows or int(np.count_nonzero(self.rows.count_row_entries()))

    @cached_property
    def _mean_row_sum(self) -> float:
        if not self._n_nonempty_rows:
            return 1.0
        return float(self.rows.compute_row_sums(self.threads).sum()) / self._n_nonempty_rows

    @cached_property
    def row_sizes(self) -> Array:
        """Each row's term in the denominator."""
        return self._compute_normalizers(self.rows, self.measure.beta)

    @cached_property
    def _column_weights(self) -> Array | None:
        if self.measure.name == "bm25":  # the inverse document frequency, once for each side
            counts, n_rows = self.columns.count_row_entries(), self._n_nonempty_rows
            return as_contiguous(np.log1p((n_rows - counts + 0.5) / (counts + 0.5)) ** 2, FLOAT32)
        if self.measure.name == "rp3beta":  # the random walk's transition probability out of the column
            return as_contiguous(1 / np.maximum(self.columns.compute_row_sums(self.threads), 1e-30), FLOAT32)
        return None

    @cached_property
    def _index(self) -> NeighborIndex:
        return NeighborIndex(self.columns, self.row_sizes)

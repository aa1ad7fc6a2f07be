"""Data that is partitioned by user, as on a cluster. Only sums of item-sized arrays leave a partition."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from recfast.feedback.weighting import Feedback
from recfast.kernels.linalg.matrices import CSRMatrix
from recfast.kernels.search.neighbors import compute_dot_products
from recfast.runtime.validation import Array

PRODUCTS_PER_BLOCK = 8_000_000  # entries of an items x items matrix that are summed in one pass


class Partitions(Protocol):
    """One value per partition. Functions run where the values are, and may be run again."""

    def map(self, transform: Callable[[Any], Any]) -> Partitions:
        """Return the partitions of `transform(value)`, which are persisted and replace these."""

    def reduce(self, read: Callable[[Any], Any], combine: Callable[[Any, Any], Any]) -> Any:
        """Return `read(value)` of every partition, folded with `combine`."""


def sum_partitions(partitions: Partitions, read: Callable[[Any], tuple[Any, ...]]) -> tuple[Any, ...]:
    """Return the elementwise sum of the tuples that `read` returns for the values of `partitions`."""
    totals: tuple[Any, ...] = partitions.reduce(read, _add_tuples)
    return totals


def count_item_positives(partitions: Partitions) -> Array:
    """Return the number of positive interactions of each item, over `partitions` of `Feedback`."""
    counts: Array = sum_partitions(partitions, _count_positives)[0]
    return counts


def iter_product_blocks(operands: Partitions, n_items: int) -> Iterator[tuple[slice, Array]]:
    """Yield row blocks of the sum of A B, where each of `operands` is (A, B): items x users, and users x items."""
    block_size = 1 + PRODUCTS_PER_BLOCK // max(n_items, 1)
    for start in range(0, n_items, block_size):
        rows = slice(start, min(start + block_size, n_items))
        yield rows, sum_partitions(operands, functools.partial(_multiply_rows, rows))[0]


def _count_positives(feedback: Feedback) -> tuple[Array]:
    return (feedback.compute_positives().count_column_entries(),)


def _multiply_rows(rows: slice, operands: tuple[CSRMatrix, CSRMatrix]) -> tuple[Array]:
    return (compute_dot_products(operands[0][rows], operands[1], None),)


def _add_tuples(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(a + b for a, b in zip(first, second, strict=True))

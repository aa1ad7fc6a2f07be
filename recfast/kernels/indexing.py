"""Linear-time factorization and sorting of events, where NumPy would use a comparison sort."""

import itertools
import os
from typing import Any

import numpy as np

from recfast.errors import InputError
from recfast.kernels._native import indexing, strings
from recfast.runtime.parallel import run_chunks, run_tasks
from recfast.runtime.resources import default_threads
from recfast.runtime.validation import MAX_AXIS_SIZE, Array, as_contiguous, check_axes

MIN_ROWS_PER_PARTITION = 200_000
ROWS_PER_BATCH = 65_536
MAX_DIRECT_TABLE_SIZE = 4_000_000  # ids within a range of this size are indexed without hashing
DTYPE_BY_ITEMSIZE: dict[int, np.dtype[Any]] = {1: np.dtype(np.uint8), 4: np.dtype(np.int32), 8: np.dtype(np.int64)}
_HASH_SALT = int.from_bytes(os.urandom(8))  # randomizes hash collisions; results do not depend on it


def factorize(values: Array, threads: int | None = None) -> tuple[Array, Array]:
    """Return the sorted distinct `values` (contiguous 64-bit integers), and each value's int32 index among them."""
    parts = _partition_rows(len(values), threads, min_partitions=-(-len(values) // 2**30))
    codes = np.empty(len(values), np.int32)
    minimum = values.min(initial=np.iinfo(values.dtype).max)
    if len(values) and (span := int(values.max()) - int(minimum) + 1) <= min(2 * len(values), MAX_DIRECT_TABLE_SIZE):
        marks, bits, start = np.zeros((len(parts), span), np.int32), values.view(np.int64), int(minimum.view(np.int64))
        run_tasks(
            lambda part: indexing.mark_values(bits[parts[part]], start, codes[parts[part]], marks[part]),
            len(parts),
            threads,
        )
        if len(used := np.flatnonzero(marks.any(axis=0))) < span:
            marks[0, used] = np.arange(len(used))
            run_tasks(lambda part: indexing.remap_codes(marks[0], codes[parts[part]]), len(parts), threads)
        return used.astype(values.dtype) + minimum, codes

    def factorize_partition(part: int) -> Array:
        part_values = values[parts[part]].view(np.int64)
        uniques = np.empty(len(part_values), np.int64)  # untouched pages use no memory
        return uniques[: indexing.factorize(part_values, _HASH_SALT, codes[parts[part]], uniques)].view(values.dtype)

    uniques = run_tasks(factorize_partition, len(parts), threads)
    distinct, inverse = np.unique(np.concatenate(uniques), return_inverse=True)
    check_axes("the set of ids", len(distinct))
    tables = np.split(inverse.astype(np.int32), np.cumsum([len(part_values) for part_values in uniques]))
    run_tasks(lambda part: indexing.remap_codes(tables[part], codes[parts[part]]), len(parts), threads)
    return distinct, codes


def factorize_strings(
    chunks: list[tuple[Array, Array]], threads: int | None = 1, presort: bool = False
) -> tuple[list[str], Array]:
    """Return the distinct strings in order of first appearance, and each row's int32 index among them.

    Each of `chunks` is a pair of ascending offsets and UTF-8 bytes. With `presort`, the strings are instead ordered by
    the 8 bytes after their common prefix, which usually sorts them.
    """
    starts = list(itertools.accumulate((len(offsets) - 1 for offsets, _ in chunks), initial=0))
    codes, parts = np.empty(starts[-1], np.int32), _partition_rows(starts[-1], threads)

    def factorize_partition(index: int) -> strings.StringFactorizer:
        factorizer, rows = strings.StringFactorizer(_HASH_SALT), parts[index]
        for (offsets, text), start, stop in zip(chunks, starts, starts[1:], strict=False):
            for row in range(max(start, rows.start), stop := min(stop, rows.stop), ROWS_PER_BATCH):
                batch = offsets[row - start : min(row + ROWS_PER_BATCH, stop) - start + 1]
                sizes = batch[1:] - batch[:-1]
                if (
                    batch[0] < 0
                    or batch[-1] > len(text)
                    or (batch[1:] < batch[:-1]).any()
                    or sizes.max() > MAX_AXIS_SIZE
                ):
                    raise InputError("a string column is corrupt: its offsets are decreasing or out of range")
                factorizer.add_chunk(batch, text, codes[row : row + len(sizes)])
        return factorizer

    merged, *others = run_tasks(factorize_partition, len(parts), threads)
    tables = [np.arange(len(factorizer), dtype=np.int32) for factorizer in (merged, *others)]
    for other, table in zip(others, tables[1:], strict=True):
        merged.merge(other, table)
    order = np.arange(len(merged), dtype=np.int64)
    if presort:
        merged.read_sort_keys(keys := np.empty(len(merged), np.uint64))
        order, ranks = keys.argsort(), np.empty(len(merged), np.int32)
        ranks[order] = np.arange(len(order))
        tables = [ranks[table] for table in tables]
    if presort or others:
        run_tasks(lambda index: indexing.remap_codes(tables[index], codes[parts[index]]), len(parts), threads)
    return merged.decode_strings(order), codes


def count_keys(keys: Array, n_keys: int, mask: Array | None, threads: int | None) -> Array:
    """Count the occurrences of each int32 key in `range(n_keys)`; with `mask`, only where it is true."""
    parts = _partition_rows(len(keys), threads if len(keys) > 4 * n_keys else 1)  # one count table per partition
    counts = _count_keys_per_partition(keys, n_keys, parts, None if mask is None else mask.view(np.uint8), threads)
    total: Array = counts.sum(axis=0) if len(parts) > 1 else counts[0]
    return total


def argsort_by_key(
    keys: Array, n_keys: int, *, tie_order: Array | None = None, threads: int | None = None
) -> tuple[Array, Array]:
    """Counting-sort int32 `keys` in `range(n_keys)`. Return the row order, and the start offset of each key.

    Equal keys keep the order of `tie_order`, a permutation of the rows, or else row order.
    """
    if tie_order is not None:
        keys = take(keys, tie_order, threads)
    parts = _partition_rows(len(keys), threads if len(keys) > 4 * n_keys else 1)  # one count table per partition
    offsets, cursors = _compute_scatter_offsets(keys, n_keys, parts, threads)
    order = np.empty(len(keys), (np.int32 if len(keys) < 2**31 else np.int64) if tie_order is None else tie_order.dtype)

    def scatter_partition(part: int) -> None:
        row_slice = parts[part]
        indexing.scatter_by_key(
            keys[row_slice], order, None if tie_order is None else tie_order[row_slice], row_slice.start, cursors[part]
        )

    run_tasks(scatter_partition, len(parts), threads)
    return order, offsets


def transpose_csr(indptr: Array, indices: Array, data: Array, n_columns: int, threads: int | None) -> tuple[Array, ...]:
    """Return the `indptr`, `indices` and `data` of a CSR matrix's transpose. Uniform `data` is not copied."""
    entry_slices = _partition_rows(len(indices), threads if len(indices) > 4 * n_columns else 1)
    bounds = [0, *indptr.searchsorted([entries.start for entries in entry_slices[1:]]).tolist(), len(indptr) - 1]
    parts = [slice(indptr[start], indptr[stop]) for start, stop in itertools.pairwise(bounds)]
    out_indptr, cursors = _compute_scatter_offsets(indices, n_columns, parts, threads)
    if data.itemsize not in DTYPE_BY_ITEMSIZE:
        _, rows, order = transpose_csr(indptr, indices, np.arange(len(data)), n_columns, threads)
        return out_indptr, rows, data[order]
    rows, source = np.empty(len(indices), np.int32), _view_as_integers(data)
    out = None if is_uniform(source) else np.empty_like(source)

    def scatter_partition(part: int) -> None:
        part_indptr = indptr[bounds[part] : bounds[part + 1] + 1]
        indexing.scatter_entries(part_indptr, indices, source, bounds[part], cursors[part], rows, out)

    run_tasks(scatter_partition, len(parts), threads)
    return out_indptr, rows, (source if out is None else out).view(data.dtype)


def take(values: Array, rows: Array, threads: int | None = None) -> Array:
    """Return `values[rows]`, computed in parallel. `rows` must be in range."""
    if values.itemsize not in DTYPE_BY_ITEMSIZE or values.dtype == object or len(rows) < ROWS_PER_BATCH:
        return values.take(rows)
    out, source = np.empty(len(rows), values.dtype), _view_as_integers(values)
    rows = as_contiguous(rows, DTYPE_BY_ITEMSIZE[max(rows.itemsize, 4)])
    run_chunks(
        lambda row_slice: indexing.take(source, rows[row_slice], _view_as_integers(out)[row_slice]),
        len(rows),
        2,
        threads,
    )
    return out


def accumulate_amounts(weights: Array, is_last: Array) -> tuple[Array, Array]:
    """Reduce segments of float `weights`, each of which ends where `is_last` is true.

    Return each segment's cumulative total, clamped at 0, and the index of its last non-negative weight, or -1.
    """
    n_segments = np.count_nonzero(is_last)
    amounts, last_purchases = np.empty(n_segments), np.empty(n_segments, np.int64)
    indexing.accumulate_amounts(weights, is_last.view(np.uint8), amounts, last_purchases)
    return amounts, last_purchases


def is_uniform(values: Array) -> bool:
    """Return whether all `values` are bit-identical."""
    return indexing.is_uniform(_view_as_integers(values))


def _view_as_integers(values: Array) -> Array:
    return as_contiguous(values, values.dtype).view(DTYPE_BY_ITEMSIZE[values.itemsize])


def _count_keys_per_partition(
    keys: Array, n_keys: int, parts: list[slice], mask: Array | None, threads: int | None
) -> Array:
    counts = np.zeros((len(parts), n_keys), np.int64)

    def count_partition(part: int) -> None:
        indexing.count_keys(keys[parts[part]], counts[part], None if mask is None else mask[parts[part]])

    run_tasks(count_partition, len(parts), threads)
    return counts


def _compute_scatter_offsets(keys: Array, n_keys: int, parts: list[slice], threads: int | None) -> tuple[Array, Array]:
    """Return the start offset of each key, and each partition's start offset for each key."""
    counts, offsets = _count_keys_per_partition(keys, n_keys, parts, None, threads), np.zeros(n_keys + 1, np.int64)
    counts.sum(axis=0).cumsum(out=offsets[1:])
    cursors = offsets[:-1].copy()
    for part_counts in counts:
        cursors += part_counts
        np.subtract(cursors, part_counts, out=part_counts)
    return offsets, counts


def _partition_rows(n_rows: int, threads: int | None, min_partitions: int = 1) -> list[slice]:
    n_parts = n_rows // MIN_ROWS_PER_PARTITION
    n_parts = max(1, min_partitions, min(n_parts, threads or default_threads()) if n_parts > 1 else 1)
    return [slice(n_rows * part // n_parts, n_rows * (part + 1) // n_parts) for part in range(n_parts)]

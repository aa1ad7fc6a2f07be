"""Reference implementations of the indexing kernels that `Interactions` and evaluation use."""

from typing import Any


def factorize(values: Any, threads: int | None = None) -> tuple[list[int], list[int]]:
    """Return the sorted distinct `values`, and each value's index among them."""
    distinct = sorted(set(values.tolist()))
    index_by_value = {value: index for index, value in enumerate(distinct)}
    return distinct, [index_by_value[value] for value in values.tolist()]


def factorize_strings(strings: list[bytes]) -> tuple[list[str], list[int]]:
    """Return the distinct `strings` in order of first appearance, and each row's index among them."""
    distinct = list(dict.fromkeys(strings))
    return [string.decode() for string in distinct], [distinct.index(string) for string in strings]


def argsort_by_key(
    keys: Any, n_keys: int, *, tie_order: Any = None, threads: int | None = None
) -> tuple[list[int], list[int]]:
    """Return the stable sort order of `keys`, and the start offset of each key."""
    key_list = keys.tolist()
    order = sorted(range(len(keys)) if tie_order is None else tie_order.tolist(), key=key_list.__getitem__)
    return order, [sum(key < bound for key in key_list) for bound in range(n_keys + 1)]


def contains_pairs(matrix: Any, rows: Any, columns: Any) -> list[bool]:
    """Return whether each (row, column) pair is stored in a SciPy `matrix`."""
    entries = matrix.tocoo()
    stored = set(zip(entries.row.tolist(), entries.col.tolist(), strict=True))
    return [pair in stored for pair in zip(rows.tolist(), columns.tolist(), strict=True)]


def accumulate_amounts(weights: Any, is_last: Any) -> tuple[list[float], list[int]]:
    """Return each segment's cumulative total, clamped at 0, and the index of its last non-negative weight, or -1."""
    amounts, last_purchases, start = [], [], 0
    for stop in (index + 1 for index, flag in enumerate(is_last) if flag):
        total = 0.0
        for weight in weights[start:stop].tolist():
            total = max(total + weight, 0)
        amounts.append(total)
        last_purchases.append(max((index for index in range(start, stop) if weights[index] >= 0), default=-1))
        start = stop
    return amounts, last_purchases

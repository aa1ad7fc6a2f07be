"""External user and item ids, and their mapping to array indices."""

import bisect
import collections
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from recfast.errors import InputError, InputTypeError
from recfast.kernels._native import indexing
from recfast.kernels.indexing import ROWS_PER_BATCH, factorize, take
from recfast.kernels.linalg.matrices import INT64
from recfast.runtime.validation import Array, as_contiguous, check_column_shape

type Id = int | str
type IdsLike = Id | np.integer[Any] | Iterable[Any]


class Ids:
    """An ordered sequence of distinct ids: all 64-bit integers, or all strings. It is indexed like a tuple.

    In every method, `name` is the parameter name to use in an error message.
    """

    def __init__(self, values: Array) -> None:
        self.values = values
        values.flags.writeable = False

    @classmethod
    def encode(cls, name: str, values: IdsLike, threads: int | None = None) -> tuple[Ids, Array]:
        """Return the distinct ids of `values` in sorted order, and the index of each value among them."""
        array = as_ids(name, values)
        if array.dtype != object:
            distinct, indices = factorize(array, threads)
            return cls(distinct), indices
        code_by_id: dict[str, int] = collections.defaultdict(itertools.count().__next__)
        codes = _map_to_int32(functools.partial(map, code_by_id.__getitem__), array)
        ids, indices = cls._encode_distinct_strings(list(code_by_id))
        return ids, take(indices, codes, threads)

    @classmethod
    def _encode_distinct_strings(cls, strings: list[str]) -> tuple[Ids, Array]:
        """Return the result of `encode` for `strings` that have no duplicates."""
        order = np.array(sorted(range(len(strings)), key=strings.__getitem__), np.int64)
        indices = np.empty(len(order), np.int32)
        indices[order] = np.arange(len(order))
        return cls(np.fromiter(strings, object, len(strings))[order]), indices

    @classmethod
    def distinct(cls, name: str, values: IdsLike) -> Ids:
        """Build ids from `values` in the given order. A duplicate raises `InputError`."""
        ids = cls(as_ids(name, values).copy())
        repeated = np.flatnonzero(ids.find(name, ids) != np.arange(len(ids)))
        if len(repeated):
            raise InputError(f"{name} lists {ids[repeated[0]]!r} more than once: ids must be unique")
        return ids

    @classmethod
    def without_repeats(cls, name: str, values: IdsLike) -> Ids:
        """Build ids from the distinct `values`, in order of first appearance."""
        array = as_ids(name, values)
        if len(array) < 2 or isinstance(values, Ids):
            return cls(array.copy())
        if array.dtype != object:
            return cls(array[np.sort(np.unique(array, return_index=True)[1])])
        return cls(np.array(list(dict.fromkeys(array.tolist())), array.dtype))

    @property
    def are_strings(self) -> bool:
        """Whether the ids are strings, not integers."""
        return self.values.dtype.hasobject

    def take(self, positions: Array) -> Array:
        """Return the ids at the indices `positions`, as an array."""
        return self.values.take(positions)

    def position(self, value: Any) -> int:
        """Return the index of the id `value`, or -1 if it is unknown."""
        return int(self.find("the id", [value])[0])

    def find(self, name: str, values: IdsLike, *, exact: bool = False) -> Array:
        """Return the int32 index of each of `values`, or -1 if it is unknown. The wrong id type raises an error.

        Unless `exact`, a string without an exact match falls back to its trimmed form, or else to the only id that
        differs from it in leading and trailing whitespace. If `values` is `Ids`, no two of them get the same index.
        """
        array = as_ids(name, values)
        if len(array) == 1 and array.dtype == INT64 and not self.are_strings:
            return np.array([self._find_integer(array.item(0))], np.int32)
        if not len(array) or not len(self):
            return np.full(len(array), -1, np.int32)
        if (array.dtype == object) != self.are_strings:
            raise InputTypeError(
                f"{name} has the {_get_id_type_name(array)} {array[:1].tolist()[0]!r}, but the known ids are "
                f"{'strings' if self.are_strings else 'integers'} such as {self[0]!r}: convert them to the same type"
            )
        if array.dtype == object:
            indices = self._find_strings(array)
            if not exact and indices.item(indices.argmin()) < 0:
                unmatched = np.flatnonzero(indices < 0)
                indices[unmatched] = fallbacks = self._find_trimmed(array[unmatched].tolist())
                if isinstance(values, Ids) and len(array) > 1 and fallbacks.max() >= 0:
                    indices[unmatched[np.bincount(indices + 1)[fallbacks + 1] > 1]] = -1
            return indices
        if len(array) > 4 * len(self) + 1000:
            distinct, indices = factorize(array)
            return self._find_integers(distinct)[indices]
        return self._find_integers(array)

    def find_in_lists(self, name: str, lists: list[Any], n_ids: int) -> Array:
        """Return `find` of the concatenation of `lists`, which contain `n_ids` ids in total."""
        buffer = np.empty(n_ids, np.int64)
        if n_ids > len(self) and indexing.flatten_id_lists(
            lists, self._index_by_id if self.are_strings else None, buffer
        ):
            if not self.are_strings:
                return self.find(name, buffer)
            if (is_unmatched := buffer < 0).any():
                unmatched = itertools.compress(itertools.chain.from_iterable(lists), is_unmatched.tobytes())
                buffer[is_unmatched] = self._find_trimmed(list(unmatched))
            return buffer.astype(np.int32)
        return self.find(name, list(itertools.chain.from_iterable(lists)))

    def mask(self, name: str, values: IdsLike) -> Array:
        """Return a boolean array that is true for each of these ids that is in `values`."""
        is_listed = np.zeros(len(self) + 1, np.bool_)
        is_listed[self.find(name, as_ids(name, values))] = True  # unknown ids (-1) set the extra last element
        return is_listed[:-1]

    def union(self, name: str, other: Ids, *, exact: bool = False) -> Ids:
        """Return these ids, followed by the ids of `other` that `find` does not match with the same `exact`."""
        new = other.values[self.find(name, other, exact=exact) < 0]
        if not len(new):
            return self
        if new.dtype == self.values.dtype:
            return Ids(np.concatenate([self.values, new]))
        return Ids(as_ids(name, self.values.tolist() + new.tolist()))

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[Id]:
        ids: list[Id] = self.values.tolist()
        return iter(ids)

    def __getitem__(self, index: Any) -> Any:
        selected = self.values[index]
        return selected if isinstance(selected, str) else selected.tolist()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ids) and self[:] == other[:]

    def __contains__(self, value: Any) -> bool:
        return self.position(value) >= 0

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.values, dtype) if copy else np.asarray(self.values, dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return Ids, (self.values,)

    def __repr__(self) -> str:
        return f"Ids({self[:6]}{f' and {len(self) - 6:,} more' if len(self) > 6 else ''})"

    @cached_property
    def _index_by_id(self) -> dict[Id, int]:
        return dict(zip(self.values.tolist(), itertools.count()))

    @cached_property
    def _sorted_values_and_order(self) -> tuple[Array, Array]:
        order = np.argsort(self.values, kind="stable").astype(np.int32)
        return self.values[order], order

    @cached_property
    def _padded_index_by_trimmed_id(self) -> dict[str, int]:
        """The index of each whitespace-padded id by its trimmed form, or -1 if that form is ambiguous."""
        indices: dict[str, int] = {}
        for index in self._find_padded().tolist():
            trimmed = self[index].strip()
            indices[trimmed] = -1 if trimmed in indices else index
        return indices

    def _find_padded(self) -> Array:
        """Return the indices of the ids that have leading or trailing whitespace."""
        return np.flatnonzero(_map_to_int32(lambda strings: [text != text.strip() for text in strings], self.values))

    def _find_trimmed(self, strings: list[str]) -> Array:
        """Return the indices of `strings` that have no exact match, ignoring leading and trailing whitespace."""
        trimmed = list(map(str.strip, strings))
        if trimmed == strings:
            indices = np.full(len(strings), -1, np.int32)
        else:
            indices = self._find_strings(np.array(trimmed, dtype=object))
        if self._padded_index_by_trimmed_id:
            padded = [self._padded_index_by_trimmed_id.get(string, -1) for string in trimmed]
            np.copyto(indices, padded, where=indices < 0)
        return indices

    def _find_integer(self, value: int) -> int:
        values, order = self._sorted_values_and_order
        index = bisect.bisect_left(values.data, value)
        return order.item(index) if index < len(order) and values.item(index) == value else -1

    def _find_string(self, value: str) -> int:
        return self._index_by_id.get(value, -1)

    def _find_strings(self, array: Array) -> Array:
        return _map_to_int32(lambda batch: map(self._index_by_id.get, batch, itertools.repeat(-1)), array)

    def _find_integers(self, array: Array) -> Array:
        values, order = self._sorted_values_and_order
        queries = array.view(values.dtype)
        sorted_indices = values.searchsorted(queries)
        indices = order.take(sorted_indices, mode="clip")
        indices[values.take(sorted_indices, mode="clip") != queries] = -1
        if array.dtype != values.dtype:  # with the top bit set, signed and unsigned ids differ
            indices[array.view(np.int64) < 0] = -1
        return indices


def find_exact_id(ids: Ids, value: Id) -> int:
    """Return the index in `ids` of the string or int64 `value`, or -1 if it is unknown or of the other type."""
    if isinstance(value, str):
        return ids._find_string(value) if ids.are_strings else -1
    return -1 if ids.are_strings or not -(2**63) <= value < 2**63 else ids._find_integer(value)


def _iter_batches(array: Array) -> Iterator[list[Any]]:
    """Yield `array` as lists of Python objects, in batches so that Ctrl-C is handled promptly."""
    return (array[start : start + ROWS_PER_BATCH].tolist() for start in range(0, len(array), ROWS_PER_BATCH))


def _map_to_int32(map_batch: Callable[[list[str]], Iterable[Any]], strings: Array) -> Array:
    if len(strings) <= ROWS_PER_BATCH:
        return np.fromiter(map_batch(strings.tolist()), np.int32, len(strings))
    return np.concatenate([np.fromiter(map_batch(batch), np.int32, len(batch)) for batch in _iter_batches(strings)])


def as_ids(name: str, values: Any) -> Array:
    """Convert `values`, or a single id, to an array of int64, of uint64 if required, or of string objects."""
    if isinstance(values, Ids):
        return values.values
    if type(values) is str or (type(values) is int and abs(values) < 2**63):  # fast path for a single id
        return np.array([values], object if type(values) is str else np.int64)
    if type(values) is np.ndarray and values.dtype == INT64 and values.ndim == 1:
        return as_contiguous(values, INT64)
    if type(values) is list:
        return _convert_object_ids(name, values)
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        values = [values]
    if not hasattr(values, "__array__"):
        return _convert_object_ids(name, list(values))
    if isinstance(values, np.ma.MaskedArray):
        return _convert_object_ids(name, values.tolist())
    array = np.atleast_1d(np.asarray(values))
    check_column_shape(name, array)
    if array.dtype.kind == "u" and array.max(initial=0) >= 2**63:
        return as_contiguous(array, np.dtype(np.uint64))
    if array.dtype.kind in "iu":
        return as_contiguous(array, INT64)
    if array.dtype.kind == "f":
        return _convert_float_ids(name, array)
    if array.dtype.kind in "mM":
        raise InputTypeError(f"{name} holds {array.dtype} values: ids are integers or strings")
    if len(array) and array.dtype == object and all(set(map(type, batch)) == {str} for batch in _iter_batches(array)):
        return array
    if len(array) and array.dtype.kind == "U":
        return np.fromiter(itertools.chain.from_iterable(_iter_batches(array)), object, len(array))
    return _convert_object_ids(name, array.tolist())


def _convert_object_ids(name: str, values: list[Any]) -> Array:
    types = set(map(type, values))
    if types == {int} or all(
        issubclass(value_type, int | np.integer) and value_type is not bool for value_type in types
    ):
        numbers = values if types <= {int} else [int(value) for value in values]
        try:
            return np.array(numbers, np.int64)
        except OverflowError:
            if min(numbers) >= 0 and max(numbers) < 2**64:
                return np.array(numbers, np.uint64)
            raise InputError(
                f"{name} ranges from {min(numbers)} to {max(numbers)}, which overflows 64-bit integers: use strings"
            ) from None
    if all(issubclass(value_type, str) for value_type in types):
        return np.array(values if types == {str} else [str.__str__(value) for value in values], dtype=object)
    if all(
        issubclass(value_type, int | float | np.integer | np.floating) and value_type is not bool
        for value_type in types
    ):
        return _convert_float_ids(name, np.array(values, np.float64))
    _raise_for_invalid_id(name, values)


def _convert_float_ids(name: str, array: Array) -> Array:
    """Convert integer-valued floats to int64. pandas stores an integer column with missing values as floats."""
    is_exact = (np.floor(array) == array) & (np.abs(array) < 2.0 ** (np.finfo(array.dtype).nmant + 1))
    if not is_exact.all():
        index = int(np.argmin(is_exact))
        if np.isnan(array[index]):
            raise InputError(f"{name}[{index}] is missing: drop the rows that have no id")
        raise InputError(f"{name}[{index}] is the float {array[index]}, not an exact integer: use integers or strings")
    return array.astype(np.int64)


def _raise_for_invalid_id(name: str, values: list[Any]) -> NoReturn:
    for index, value in enumerate(values):
        if is_missing(value):
            raise InputError(f"{name}[{index}] is missing: drop the rows that have no id")
        if isinstance(value, bool) or not isinstance(value, str | int | float | np.integer | np.floating):
            raise InputTypeError(f"{name}[{index}] is {value!r}: ids are integers or strings")
    index = next(index for index, value in enumerate(values) if isinstance(value, str) != isinstance(values[0], str))
    raise InputTypeError(
        f"{name} mixes numbers and strings ({values[0]!r}, then {values[index]!r} at [{index}]): use one type"
    )


def is_missing(value: object) -> bool:
    """Return whether `value` is None, NaN, `pandas.NA` or `pandas.NaT`."""
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _get_id_type_name(array: Array) -> str:
    return "string" if array.dtype == object else "integer"

"""Strings stored in one UTF-8 buffer, as in a saved model, and decoded on demand."""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from recfast.data.ids import Ids
from recfast.errors import InputError
from recfast.kernels.linalg.matrices import compute_offsets
from recfast.runtime.validation import Array, as_indices

LOOKUP_COST = 50  # the cost of one binary search, in units of decoding and hashing one string
MAX_WHITESPACE_CODE_POINT = 0x3000  # the highest code point that `str.strip` removes


@dataclass(frozen=True, eq=False)
class PackedStrings(Sequence[str]):
    """String `n` is the bytes from `offsets[n]` to `offsets[n + 1]`."""

    text: Array
    offsets: Array

    def __post_init__(self) -> None:
        if self.text.dtype != np.uint8 or self.offsets.dtype != np.int64 or {self.text.ndim, self.offsets.ndim} != {1}:
            raise InputError("packed strings require one-dimensional uint8 text and int64 offsets")

    @classmethod
    def from_strings(cls, strings: Iterable[str]) -> PackedStrings:
        """Encode `strings` into one buffer."""
        if isinstance(strings, PackedStrings):
            return strings
        encoded = [string.encode("utf-8", "surrogatepass") for string in strings]
        return cls(
            np.frombuffer(b"".join(encoded), np.uint8), compute_offsets(np.fromiter(map(len, encoded), np.int64))
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, key: Any) -> Any:
        selected = range(len(self))[key]
        if isinstance(selected, range):
            return [self[index] for index in selected]
        return str(self.text[self.offsets[selected] : self.offsets[selected + 1]].data, "utf-8", "surrogatepass")

    def __iter__(self) -> Iterator[str]:
        text = self.text.tobytes()
        bounds = itertools.pairwise(self.offsets.tolist())
        return (text[start:stop].decode("utf-8", "surrogatepass") for start, stop in bounds)


class PackedIds(Ids):
    """String ids that serve their first lookups by binary search, because decoding millions of them takes seconds."""

    def __init__(self, strings: PackedStrings, order: Array) -> None:
        """Wrap `strings`. `order` lists their indices in ascending id order."""
        self.strings, self.order = strings, as_indices("order", order, len(strings), len(strings))
        self._lookup_budget = len(strings) // LOOKUP_COST

    @classmethod
    def from_ids(cls, ids: Ids) -> PackedIds:
        """Pack the string ids `ids`."""
        if isinstance(ids, PackedIds):
            return ids
        strings = ids.values.tolist()
        return cls(
            PackedStrings.from_strings(strings), np.array(sorted(range(len(ids)), key=strings.__getitem__), np.int32)
        )

    @cached_property
    def values(self) -> Array:  # type: ignore[override]
        """Every id, decoded."""
        values = np.fromiter(self.strings, object, len(self))
        values.flags.writeable = False
        return values

    @property
    def are_strings(self) -> bool:
        """Always true."""
        return True

    def take(self, positions: Array) -> Array:
        """Return the ids at the indices `positions`, as an array."""
        if self._consume_lookup_budget(len(positions) // 8):
            return np.array([self.strings[index] for index in positions.tolist()], dtype=object)
        return super().take(positions)

    def __len__(self) -> int:
        return len(self.strings)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, int | np.integer | slice) and "values" not in vars(self):
            return self.strings[key]
        if isinstance(key, np.ndarray) and key.ndim == 1 and key.dtype.kind == "i":
            return self.take(key).tolist()
        return super().__getitem__(key)

    def _consume_lookup_budget(self, n_lookups: int) -> bool:
        self._lookup_budget -= n_lookups
        return self._lookup_budget >= 0

    def _find_padded(self) -> Array:
        """Compare each id's first and last bytes with the UTF-8 of the whitespace characters, without decoding."""
        text, starts, stops = self.strings.text, self.strings.offsets[:-1], self.strings.offsets[1:]
        is_padded = np.zeros(len(self), np.bool_)
        if len(text):
            spaces = _encode_whitespace()
            for edges, side in ((starts, 0), (stops - 1, -1)):
                is_edge_byte = np.isin(np.arange(256), [space[side] for space in spaces])
                candidates = np.flatnonzero(is_edge_byte[text.take(edges, mode="clip")])
                for space in spaces:
                    rows = candidates[stops[candidates] - starts[candidates] >= len(space)]
                    for offset, byte in enumerate(space):
                        rows = rows[text[edges[rows] + side * (len(space) - 1) + offset] == byte]
                    is_padded[rows] = True
        return np.flatnonzero(is_padded)

    def _find_string(self, value: str) -> int:
        if self._lookup_budget < 0:
            return super()._find_string(value)
        return int(self._find_strings(np.array([value], object)).item())

    def _find_strings(self, array: Array) -> Array:
        if not self._consume_lookup_budget(len(array)):
            return super()._find_strings(array)
        order: Any = self.order
        sorted_indices = [bisect.bisect_left(order, query, key=self.strings.__getitem__) for query in array.tolist()]
        indices = self.order.take(sorted_indices, mode="clip")
        indices[[self.strings[index] != query for index, query in zip(indices, array, strict=True)]] = -1
        return indices


@cache
def _encode_whitespace() -> list[bytes]:
    return [character.encode() for character in filter(str.isspace, map(chr, range(MAX_WHITESPACE_CODE_POINT + 1)))]

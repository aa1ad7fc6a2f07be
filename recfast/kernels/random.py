"""The random number generator that every sample and shuffle in recfast uses."""

from collections.abc import Callable
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from recfast.errors import Parameter
from recfast.kernels.linalg.matrices import allocate_padded
from recfast.kernels.simd import get_kernels
from recfast.runtime.parallel import run_blocks, run_chunks, run_tasks
from recfast.runtime.resources import require_memory
from recfast.runtime.validation import FLOAT64, Array, check_integer, check_threads

PERIOD = 2**32
DRAW_COST_NS = 0.15


class LCG:
    """A 32-bit linear congruential generator that is bit-identical on every platform.

    Every value consumes exactly one draw, so bulk calls, single calls and `advance` can be mixed freely. The period is
    2^32 draws. It is not cryptographically secure, and not thread-safe.

    Args:
        seed: The seed, taken modulo 2^32.
        threads: The thread count for bulk draws, or None for `default_threads()`. It does not affect the values.
    """

    def __init__(self, seed: int = 0, *, threads: int | None = None) -> None:
        mixed = check_integer("seed", seed) % PERIOD
        mixed = (mixed ^ mixed >> 16) * 2246822507 % PERIOD
        mixed = (mixed ^ mixed >> 13) * 3266489909 % PERIOD
        self._state = mixed ^ mixed >> 16
        self._threads = check_threads(threads)

    @property
    def state(self) -> int:
        """The 32-bit state; after a draw, that draw's value times 2^32."""
        return self._state

    def advance(self, n: int) -> None:
        """Skip `n` draws in O(log n) time. A negative `n` rewinds."""
        self._state = self._compute_state_after(check_integer("n", n))

    @overload
    def random(self, n: None = None) -> float: ...
    @overload
    def random(self, n: int) -> NDArray[np.float64]: ...
    def random(self, n: int | None = None) -> float | NDArray[np.float64]:
        """Return one float in [0, 1), or an array of the next `n`."""
        if n is None:
            self._state = self._compute_state_after(1)
            return self._state / PERIOD
        return self._generate_array(n, np.float64, get_kernels(FLOAT64).lcg.fill_random)

    @overload
    def integers(self, high: int, n: None = None) -> int: ...
    @overload
    def integers(self, high: int, n: int) -> NDArray[np.int64]: ...
    def integers(self, high: int, n: int | None = None) -> int | NDArray[np.int64]:
        """Return `floor(high * random())`, once or as an array of `n`, for `high` up to 2^32.

        The probabilities of two values differ by at most 2^-32.
        """
        high = check_integer("high", high, 1, PERIOD)
        if n is None:
            self._state = self._compute_state_after(1)
            return self._state * high >> 32
        fill = get_kernels(FLOAT64).lcg.fill_integers
        return self._generate_array(n, np.int64, lambda state, out: fill(state, high, out))

    def permutation(self, n: int) -> NDArray[np.int64]:
        """Return a random permutation of `range(n)`. It consumes `n` draws."""
        order = np.arange(self._check_size(n), dtype=np.int64)
        shuffle_segments(self, order, [0, n])
        return order

    def _compute_state_after(self, n: int) -> int:
        return get_kernels(FLOAT64).lcg.advance(self._state, n % PERIOD)

    def _generate_array(self, n: int, dtype: type[np.generic], fill: Callable[[int, Array], None]) -> Array:
        out = np.empty(self._check_size(n), dtype)
        run_chunks(
            lambda chunk: fill(self._compute_state_after(chunk.start), out[chunk]),
            len(out),
            DRAW_COST_NS,
            self._threads,
        )
        self._state = self._compute_state_after(len(out))
        return out

    @staticmethod
    def _check_size(n: int) -> int:
        n = check_integer("n", n, 0, PERIOD)
        require_memory(8 * n, f"{n:,} draws", "generate them in batches")
        return n


def shuffle_segments(rng: LCG, values: Array, offsets: list[int]) -> None:
    """Shuffle each segment of the integer array `values` in place, each with its own range of draws."""
    shuffle = get_kernels(FLOAT64).lcg.shuffle
    run_tasks(
        lambda index: shuffle(rng._compute_state_after(offsets[index]), values[offsets[index] : offsets[index + 1]]),
        len(offsets) - 1,
        rng._threads if len(values) > 500_000 else 1,
    )
    rng.advance(len(values))


def draw_initial_factors(rng: LCG, mask: Array, width: int, std: float, dtype: np.dtype[Any]) -> Array:
    """Return padded rows of uniform values with mean 0 and standard deviation `std`; zeros where `mask` is false."""
    description = f"factors={width} for {len(mask):,} users or items"
    require_memory(2 * len(mask) * width * dtype.itemsize, description, t"reduce {Parameter('factors')}")
    out, fill = allocate_padded(len(mask), width, dtype), get_kernels(FLOAT64).lcg.fill_random

    def draw_rows(rows: slice) -> None:
        values = np.empty((rows.stop - rows.start, width))
        fill(rng._compute_state_after(rows.start * width), values.reshape(-1))
        values -= 0.5
        np.multiply(values, mask[rows, np.newaxis] * (std * 12**0.5), out=out[rows, :width])

    run_blocks(draw_rows, len(mask) if width else 0, rng._threads, 4 * width)
    rng.advance(len(mask) * width)
    return out

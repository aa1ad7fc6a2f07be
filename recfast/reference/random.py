"""The linear congruential generator, one step at a time."""

from typing import Any

import numpy as np

MODULUS, MULTIPLIER, INCREMENT = 2**32, 1664525, 1013904223


class LCG:
    """Reference implementation of `recfast.LCG`."""

    def __init__(self, seed: int = 0, *, threads: int | None = None) -> None:
        x = int(seed) % MODULUS
        x = (x ^ (x >> 16)) * 2246822507 % MODULUS
        x = (x ^ (x >> 13)) * 3266489909 % MODULUS
        self.state = x ^ (x >> 16)

    def advance(self, n: int) -> None:
        """Skip `n` draws: the new state is a^n state + c (a^n - 1) / (a - 1)."""
        power = pow(MULTIPLIER, n % MODULUS, MODULUS * (MULTIPLIER - 1))
        self.state = (power * self.state + INCREMENT * (power - 1) // (MULTIPLIER - 1)) % MODULUS

    def random(self, n: int | None = None) -> Any:
        """Return one float in [0, 1), or an array of `n`."""
        if n is not None:
            return np.array([self.random() for _ in range(n)], np.float64)
        self.state = (self.state * MULTIPLIER + INCREMENT) % MODULUS
        return self.state / MODULUS

    def integers(self, high: int, n: int | None = None) -> Any:
        """Return one integer in `range(high)`, or an array of `n`."""
        if n is not None:
            return np.array([self.integers(high) for _ in range(n)], np.int64)
        self.random()
        return self.state * high // MODULUS

    def permutation(self, n: int) -> Any:
        """Return a permutation of `range(n)`, by forward Fisher-Yates."""
        order = list(range(n))
        for i in range(n):
            other = self.integers(i + 1)
            order[i], order[other] = order[other], order[i]
        return np.array(order, np.int64)

"""Training on a square grid of user partitions x item partitions, bit-identical at any thread count.

A block starts after the earlier blocks in its row and column have finished, so the thread count affects when it runs
but not what it reads.
"""

from collections.abc import Callable

from recfast.kernels.random import LCG
from recfast.runtime.parallel import run_tasks


def run_grid[Result](
    train_block: Callable[[int, int], Result], size: int, rng: LCG, threads: int | None
) -> list[Result]:
    """Call `train_block(row, column)` for every block of a `size` x `size` grid, in an order drawn from `rng`."""
    # Each shift of the columns against the rows gives `size` blocks that share no user or item.
    rows, columns, shifts = (rng.permutation(size).tolist() for _ in range(3))
    blocks = [(rows[step], columns[(step + shift) % size]) for shift in shifts for step in range(size)]
    last_in_column: dict[int, int] = {}
    prerequisites = []
    for index, (_, column) in enumerate(blocks):
        prerequisites.append((index - size, last_in_column[column]) if index >= size else ())
        last_in_column[column] = index
    # With fewer than three partitions, a second thread would be mostly idle.
    return run_tasks(lambda index: train_block(*blocks[index]), len(blocks), threads if size > 2 else 1, prerequisites)

"""Dense linear algebra as graphs of single-threaded BLAS calls on tiles, in float32 or float64.

Tile sizes depend only on the shapes, and each tile is updated in a fixed order, so threads change no bit.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import partial

import numpy as np

from recfast.kernels._native.blas import Routines, mirror_tile
from recfast.kernels.linalg.blas import limit_blas_threads, use_blas
from recfast.runtime.parallel import run_tasks
from recfast.runtime.validation import Array

PIVOT_SIZE = 256
MAX_PIVOTS_PER_TILE = 8  # bounds a task, and so the Ctrl-C latency, at 2.1 GFLOP
PRODUCT_TILE_SIZE = 1024
MIN_GRAM_TASKS = 16  # independent ones; a narrow Gram matrix reaches it with partial sums
MIN_FLOPS_FOR_THREADS = 100_000_000
MAX_INLINE_EIGH_SIZE = 800  # about 0.12 s
POLL_INTERVAL_SECONDS = 0.05


class _NotPositiveDefiniteError(Exception):
    """A pivot block has no Cholesky factor."""


class _TaskGraph:
    """Tasks whose result equals that of running them in the order in which they were added."""

    def __init__(self) -> None:
        self._tasks: list[Callable[[Routines], object]] = []
        self._prerequisites: list[tuple[int, ...]] = []
        self._last_writer: dict[Hashable, int] = {}
        self._readers: defaultdict[Hashable, list[int]] = defaultdict(list)

    def add_task(
        self, task: Callable[[Routines], object], *, writes: Iterable[Hashable], reads: Iterable[Hashable] = ()
    ) -> None:
        """Append `task`. `reads` and `writes` are disjoint keys of the buffers that it shares with other tasks."""
        index = len(self._tasks)
        prerequisites: set[int | None] = set()
        for key in reads:
            prerequisites.add(self._last_writer.get(key))
            self._readers[key].append(index)
        for key in writes:
            prerequisites.update((self._last_writer.get(key), *self._readers.pop(key, ())))
            self._last_writer[key] = index
        self._tasks.append(task)
        self._prerequisites.append(tuple(other for other in prerequisites if other is not None))

    def run(self, n_flops: int, threads: int | None) -> None:
        """Run every task, on the calling thread alone if `n_flops` is small."""

        def run_task(index: int) -> None:
            with use_blas() as routines:
                self._tasks[index](routines)

        threads = threads if n_flops >= MIN_FLOPS_FOR_THREADS else 1
        with limit_blas_threads():
            run_tasks(run_task, len(self._tasks), threads, self._prerequisites)


class _Inversion:
    """Block Gauss-Jordan elimination on the upper triangle: n^3 flops like potrf and potri, but in one uniform pass.

    With E the eliminated indices and R the rest, the blocks hold A_EE^-1, A_EE^-1 A_ER and the Schur complement.
    For the pivot block P = U'U and the pivot columns C, one step computes the panel W = C U^-1, then:
    block (i, j) += s_j W_i W_j', C_i = -s_i W_i U'^-1 and P = P^-1, where s is 1 on E and -1 on R.
    """

    def __init__(self, matrix: Array) -> None:
        size = len(matrix)
        pivot_size = min(size, PIVOT_SIZE)
        # Larger tiles are faster and smaller ones give more tasks, so both grow as the square root of the size.
        self.pivots_per_tile = min(round(math.sqrt(size / pivot_size)), MAX_PIVOTS_PER_TILE)
        self.matrix = matrix
        self.pivots = _split_range(size, pivot_size)
        self.tiles = _split_range(size, pivot_size * self.pivots_per_tile)
        # Double buffers, indexed by step % 2, so that consecutive steps overlap.
        self.factors = np.empty((2, pivot_size, pivot_size), matrix.dtype)
        self.panels = np.empty((2, size * pivot_size), matrix.dtype)

    def build_graph(self) -> _TaskGraph:
        """Order the tasks with lookahead: the next factor and panel are computed among the updates of each step."""
        graph = _TaskGraph()
        pairs = list(itertools.combinations_with_replacement(range(len(self.tiles)), 2))

        def add_updates(step: int, selected: list[tuple[int, int]]) -> None:
            for pair in selected if step >= 0 else ():
                panels = [("panel", step % 2, tile) for tile in pair]
                graph.add_task(partial(self.update_tile, step, *pair), reads=panels, writes=[pair])

        for step in range(len(self.pivots)):
            pivot_tile, factor = step // self.pivots_per_tile, ("factor", step % 2)
            diagonal = (pivot_tile, pivot_tile)
            others = [pair for pair in pairs if pivot_tile not in pair]
            add_updates(step - 1, [diagonal, *(pair for pair in pairs if pair.count(pivot_tile) == 1)])
            graph.add_task(partial(self.factor_pivot, step), writes=[diagonal, factor])
            add_updates(step - 1, others[: len(others) // 2])
            for tile in range(len(self.tiles)):
                writes = [tuple(sorted((tile, pivot_tile))), ("panel", step % 2, tile)]
                graph.add_task(partial(self.compute_panel, step, tile), reads=[factor], writes=writes)
            add_updates(step - 1, others[len(others) // 2 :])
        add_updates(len(self.pivots) - 1, pairs)
        for row_tile, column_tile in pairs:
            mirror = partial(_mirror_block, self.matrix, self.tiles[row_tile], self.tiles[column_tile])
            graph.add_task(mirror, writes=[(row_tile, column_tile)])
        return graph

    def factor_pivot(self, step: int, routines: Routines) -> None:
        """Store U^-1, and replace P by its inverse."""
        block = self.matrix[self.pivots[step], self.pivots[step]]
        if not (routines.potrf(block) and routines.trtri(block)):
            raise _NotPositiveDefiniteError
        self._get_factor(step)[:] = block
        routines.lauum(block)

    def compute_panel(self, step: int, tile: int, routines: Routines) -> None:
        """Store one tile's rows of W, and update its rows of C."""
        pivot, factor = self.pivots[step], self._get_factor(step)
        for rows, panel, sign in self._get_segments(step, tile):
            block = self.matrix[rows, pivot] if sign > 0 else self.matrix[pivot, rows].T
            routines.trmm(block, factor, False, 1)
            panel[:] = block
            routines.trmm(block, factor, True, -sign)

    def update_tile(self, step: int, row_tile: int, column_tile: int, routines: Routines) -> None:
        """Add s W W' to one tile, outside the pivot rows and columns."""
        for columns, right, sign in self._get_segments(step, column_tile):
            for rows, left, _ in self._get_segments(step, row_tile):
                _add_upper_product(self.matrix, rows, columns, left, right, sign, routines)

    def _get_factor(self, step: int) -> Array:
        width = self.pivots[step].stop - self.pivots[step].start
        return self.factors[step % 2, :width, :width]

    def _get_segments(self, step: int, tile: int) -> list[tuple[slice, Array, int]]:
        """Return the tile's rows in E and in R, each with its panel and s. A panel has the memory order of its C."""
        pivot, rows = self.pivots[step], self.tiles[tile]
        width, stride = pivot.stop - pivot.start, self.factors.shape[1]
        bounds = (rows.start, min(rows.stop, pivot.start), 1), (max(rows.start, pivot.stop), rows.stop, -1)
        segments = []
        for start, stop, sign in bounds:
            if start < stop:
                values = self.panels[step % 2, start * stride :][: (stop - start) * width]
                panel = values.reshape(-1, width) if sign > 0 else values.reshape(width, -1).T
                segments.append((slice(start, stop), panel, sign))
        return segments


def invert_in_place(matrix: Array, threads: int | None) -> bool:
    """Invert a symmetric C-contiguous `matrix`, given by its upper triangle, with O(n) extra memory.

    Return False, leaving the contents undefined, if it is not positive definite.
    """
    if len(matrix):
        try:
            _Inversion(matrix).build_graph().run(len(matrix) ** 3, threads)
        except _NotPositiveDefiniteError:
            return False
    return bool(np.isfinite(matrix.diagonal()).all())


def multiply_matrices(left: Array, right: Array, threads: int | None) -> Array:
    """Return `left @ right`. The operands have one dtype, and each is row-major or column-major."""
    out, graph = np.zeros((len(left), right.shape[1]), left.dtype), _TaskGraph()

    def add_product(rows: slice, columns: slice, inner: slice, routines: Routines) -> None:
        routines.gemm(out[rows, columns], left[rows, inner], right[inner, columns], 1, 1 if inner.start else 0)

    for inner in _split_range(len(right), PRODUCT_TILE_SIZE):
        for rows in _split_range(len(left), _get_chunk_size(max(right.shape))):
            for columns in _split_range(right.shape[1], PRODUCT_TILE_SIZE):
                graph.add_task(partial(add_product, rows, columns, inner), writes=[(rows, columns)])
    graph.run(2 * out.size * len(right), threads)
    return out


def compute_gram(matrix: Array, threads: int | None) -> Array:
    """Return `matrix.T @ matrix`. `matrix` is row-major or column-major."""
    width, graph = matrix.shape[1], _TaskGraph()
    chunks = _split_range(len(matrix), _get_chunk_size(width))
    pairs = list(itertools.combinations_with_replacement(_split_range(width, PRODUCT_TILE_SIZE), 2))
    n_sums = max(1, min(len(chunks), MIN_GRAM_TASKS // max(len(pairs), 1)))
    out, *partial_sums = (np.zeros((width, width), matrix.dtype) for _ in range(n_sums))

    def add_chunk(total: Array, chunk: slice, rows: slice, columns: slice, routines: Routines) -> None:
        _add_upper_product(total, rows, columns, matrix[chunk, rows].T, matrix[chunk, columns].T, 1, routines)

    def reduce_tile(rows: slice, columns: slice, routines: Routines) -> None:
        for partial_sum in partial_sums:
            out[rows, columns] += partial_sum[rows, columns]
        _mirror_block(out, rows, columns, routines)

    for chunk, (index, total) in zip(chunks, itertools.cycle(enumerate((out, *partial_sums)))):
        for pair in pairs:
            graph.add_task(partial(add_chunk, total, chunk, *pair), writes=[(index, pair)])
    for pair in pairs:
        graph.add_task(partial(reduce_tile, *pair), writes=[(index, pair) for index in range(n_sums)])
    graph.run(matrix.size * width, threads)
    return out


def compute_eigenpairs(matrix: Array) -> tuple[Array, Array]:
    """Return the ascending eigenvalues of a symmetric `matrix` and its eigenvectors as columns, in float64.

    LAPACK's solver is one call, so a large one runs on another thread, where it finishes unobserved after Ctrl-C.
    """
    size = len(matrix)
    values, vectors = np.empty(size), np.array(matrix, np.float64, order="C")

    def solve() -> bool:
        workspace, integer_workspace = np.empty(1 + 70 * size + 2 * size**2), np.empty(3 + 5 * size, np.int64)
        with limit_blas_threads(), use_blas() as routines:
            return routines.syevd(vectors, values, workspace, integer_workspace)

    if size and not (solve() if size <= MAX_INLINE_EIGH_SIZE else _call_interruptibly(solve)):
        raise np.linalg.LinAlgError(f"the eigendecomposition of a {size} x {size} matrix did not converge")
    return values, vectors.T


def _call_interruptibly[Result](function: Callable[[], Result]) -> Result:
    from concurrent.futures import ThreadPoolExecutor, wait  # slow to import

    executor = ThreadPoolExecutor(1, "recfast")
    future = executor.submit(function)
    executor.shutdown(wait=False)
    while wait([future], POLL_INTERVAL_SECONDS).not_done:  # on Windows, a wait without a timeout ignores signals
        pass
    executor.shutdown()
    return future.result()


def _add_upper_product(
    out: Array, rows: slice, columns: slice, left: Array, right: Array, scale: float, routines: Routines
) -> None:
    """Add `scale * left @ right.T` to the entries of `out[rows, columns]` in the upper triangle of `out`."""
    if rows == columns:
        routines.syrk(out[rows, rows], left, scale)
    elif rows.start < columns.start:
        routines.gemm(out[rows, columns], left, right.T, scale, 1)


def _mirror_block(matrix: Array, rows: slice, columns: slice, _: Routines) -> None:
    mirror_tile(matrix, rows.start, rows.stop, columns.start, columns.stop)


def _get_chunk_size(width: int) -> int:
    """Return the rows per task of a tall operand: more where it is narrow, to amortise the cost of a task."""
    return PRODUCT_TILE_SIZE * min(max(PRODUCT_TILE_SIZE // max(width, 1), 1), 16)


def _split_range(size: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]

"""Parallel execution. No other module starts threads.

Threads exist only for the duration of a call, so a forked child inherits no stale pool. The calling thread also runs
tasks, and handles Ctrl-C between them. Callers make their results independent of which thread runs which task.
"""

import threading
from collections.abc import Callable, Sequence

import numpy as np

from recfast.runtime.progress import is_progress_enabled, open_progress_bar
from recfast.runtime.resources import default_threads
from recfast.runtime.validation import Array

# In estimated nanoseconds. The minimum amortizes the cost of starting a thread; the maximum bounds Ctrl-C latency.
MIN_CHUNK_COST = 250_000
MAX_CHUNK_COST = 16_000_000
CHUNKS_PER_THREAD = 4
VALUES_PER_BLOCK = 1 << 19


def run_tasks[Result](
    task: Callable[[int], Result],
    n_tasks: int,
    threads: int | None,
    prerequisites: Sequence[Sequence[int]] | None = None,
) -> list[Result]:
    """Return `[task(0), task(1), ...]`. Task `i` waits for the tasks in `prerequisites[i]`, which must precede it."""
    if n_tasks < 2 or (threads == 1 and not is_progress_enabled()):
        return [task(index) for index in range(n_tasks)]
    with open_progress_bar(n_tasks) as advance_progress:
        return _run_in_threads(
            task, n_tasks, min(n_tasks, threads or default_threads()), prerequisites, advance_progress
        )


def _run_in_threads[Result](
    task: Callable[[int], Result],
    n_tasks: int,
    n_threads: int,
    prerequisites: Sequence[Sequence[int]] | None,
    advance_progress: Callable[[], object],
) -> list[Result]:
    task_indices = iter(range(n_tasks))
    results: dict[int, Result] = {}
    failures: list[BaseException] = []
    condition = threading.Condition()

    def claim_next_task() -> int | None:
        with condition:
            index = next(task_indices, None)
            if index is not None and prerequisites:
                condition.wait_for(lambda: failures or all(other in results for other in prerequisites[index]))
        return None if failures else index

    def record_failure(error: BaseException) -> None:
        with condition:
            failures.append(error)
            condition.notify_all()

    def run_worker() -> None:
        try:
            while (index := claim_next_task()) is not None:
                result = task(index)
                with condition:
                    results[index] = result
                    advance_progress()
                    condition.notify_all()
        except BaseException as error:
            record_failure(error)

    workers = [threading.Thread(target=run_worker, name="recfast") for _ in range(n_threads - 1)]
    try:
        for worker in workers:
            worker.start()
        run_worker()
    except BaseException as error:
        record_failure(error)
    for worker in workers:
        if worker.is_alive():
            worker.join()
    if failures:
        raise failures[0]
    return [results[index] for index in range(n_tasks)]


def run_chunks[Result](
    task: Callable[[slice], Result], n_rows: int, row_cost: float, threads: int | None, multiple: int = 1
) -> list[Result]:
    """Run `task` on slices that cover `n_rows`, sized from `row_cost`, the estimated nanoseconds per row."""
    total_cost = n_rows * row_cost
    if total_cost < 2 * MIN_CHUNK_COST:
        return [task(slice(0, n_rows))] if n_rows else []
    size = max(1, round(_compute_chunk_cost(total_cost, threads) / row_cost / multiple)) * multiple
    chunks = [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]
    return run_tasks(lambda index: task(chunks[index]), len(chunks), threads)


def run_uneven_chunks[Result](
    task: Callable[[slice], Result], offsets: Array, row_cost: float, entry_cost: float, threads: int | None
) -> list[Result]:
    """Run `task` like `run_chunks`, with an added `entry_cost` per entry. `offsets` is a CSR `indptr` array."""
    n_rows = len(offsets) - 1
    total_cost = n_rows * row_cost + float(offsets[-1]) * entry_cost
    if total_cost < 2 * MIN_CHUNK_COST:
        return [task(slice(0, n_rows))] if n_rows else []
    costs = np.arange(n_rows + 1) * row_cost + offsets * entry_cost
    size = max(_compute_chunk_cost(total_cost / 4, threads), total_cost / n_rows)
    bounds = sorted({*costs.searchsorted(np.arange(0, total_cost, size)).clip(max=n_rows).tolist(), n_rows})
    return run_tasks(lambda index: task(slice(bounds[index], bounds[index + 1])), len(bounds) - 1, threads)


def run_blocks[Result](
    task: Callable[[slice], Result], n_rows: int, threads: int | None, row_size: int = 1
) -> list[Result]:
    """Run a cheap `task` on slices that do not depend on `threads`, so that a sum of the results is deterministic."""
    size = max(1, VALUES_PER_BLOCK // max(row_size, 1))
    return run_tasks(
        lambda index: task(slice(index * size, min((index + 1) * size, n_rows))), -(-n_rows // size), threads
    )


def compute_min_max(array: Array, threads: int | None) -> tuple[float, float]:
    """Return the minimum and maximum of a contiguous `array`: NaN if it contains NaN, and 0 if it is empty."""
    values = array.reshape(-1)
    if len(values) > VALUES_PER_BLOCK:
        values = np.array(run_blocks(lambda block: (values[block].min(), values[block].max()), len(values), threads))
    return (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)


def _compute_chunk_cost(total_cost: float, threads: int | None) -> float:
    return min(max(total_cost / ((threads or default_threads()) * CHUNKS_PER_THREAD), MIN_CHUNK_COST), MAX_CHUNK_COST)

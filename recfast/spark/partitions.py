"""The `Partitions` protocol on an RDD. Values, functions and results cross the JVM in chunks of bounded size."""

import contextlib
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from recfast.errors import InputError, RecfastError
from recfast.spark.broadcast import BroadcastValue
from recfast.spark.dependencies import pyspark
from recfast.spark.serialization import CHUNK_BYTES, deserialize, serialize

MAX_COLLECT_BYTES = 80 << 20  # per job; the JVM holds up to four copies, and its default heap is 1 GB


class RddPartitions:
    """Values stored on the executors' disks. Each partition of `chunks` is a `serialize` stream of them.

    A `RecfastError` in place of a value, or raised by a function, is raised by `reduce` on the driver.
    """

    def __init__(self, chunks: Any) -> None:
        self._context, self._chunks = chunks.context, _persist(chunks)
        self._superseded: list[Any] = []
        self._pending_functions: list[Callable[[Any], Any]] = []
        self._lineage = contextlib.ExitStack()  # broadcasts that recomputing a lost partition requires
        self._result_bytes = 0  # of the last partial result, as an estimate for the next

    def map(self, transform: Callable[[Any], Any]) -> RddPartitions:
        """See `Partitions.map`."""
        self._pending_functions.append(transform)
        return self

    def reduce(self, read: Callable[[Any], Any], combine: Callable[[Any, Any], Any]) -> Any:
        """See `Partitions.reduce`."""
        self._apply_pending_functions()
        with contextlib.ExitStack() as cleanup:
            results = self._collect_results(self._chunks, self._broadcast([read], cleanup), combine, cleanup)
            combined = list(_combine_values(combine, deserialize(results)))
        self._release_superseded()
        if not combined:
            raise InputError("there are no events to fit")
        if isinstance(combined[0], RecfastError):
            raise combined[0]
        return combined[0]

    def close(self) -> None:
        """Release the persisted partitions and their broadcasts."""
        self._release_superseded()
        self._chunks.unpersist()
        self._lineage.close()

    def _apply_pending_functions(self) -> None:
        if self._pending_functions:
            steps, self._pending_functions = self._broadcast(self._pending_functions, self._lineage), []
            self._superseded.append(self._chunks)
            self._chunks = _persist(self._chunks.mapPartitions(lambda chunks: serialize(_map_values(steps, chunks))))

    def _collect_results(
        self, source: Any, steps: BroadcastValue, combine: Callable[[Any, Any], Any], cleanup: contextlib.ExitStack
    ) -> Iterable[bytes]:
        """Return a stream of partial results, after as many levels of tree reduction as their size requires."""
        partition_count = max(source.getNumPartitions(), 1)
        limit = MAX_COLLECT_BYTES // partition_count

        def compute_result(chunks: Iterable[bytes]) -> Iterator[memoryview]:
            return serialize(_combine_values(combine, _map_values(steps, chunks)))

        def compute_small_result(chunks: Iterable[bytes]) -> list[Any]:
            result = list(compute_result(chunks))
            return result if sum(map(len, result)) <= limit else [b""]

        if self._result_bytes <= limit:
            collected: list[bytes] = _use_raw_bytes(source.mapPartitions(compute_small_result)).collect()
            if all(collected):
                self._result_bytes = sum(map(len, collected)) // partition_count
                return collected
        results = _persist(source.mapPartitions(compute_result))
        cleanup.callback(results.unpersist)
        chunk_count = results._jrdd.count()
        self._result_bytes = chunk_count * CHUNK_BYTES // partition_count
        if partition_count == 1:
            return _fetch_in_batches(results, chunk_count)
        groups = results.coalesce(math.isqrt(partition_count))
        return self._collect_results(groups, self._broadcast([], cleanup), combine, cleanup)

    def _broadcast(self, steps: list[Callable[[Any], Any]], cleanup: contextlib.ExitStack) -> BroadcastValue:
        broadcast = BroadcastValue(self._context, steps)
        cleanup.callback(broadcast.destroy)
        return broadcast

    def _release_superseded(self) -> None:
        while self._superseded:
            self._superseded.pop().unpersist()


def set_task_thread_count() -> None:
    """Limit this worker process to the CPUs of its Spark task."""
    os.environ["RECFAST_THREADS"] = str(pyspark.TaskContext.get().cpus())


def _use_raw_bytes(rdd: Any) -> Any:
    """Make each chunk one JVM record, without a second layer of pickling and batching."""
    rdd._bypass_serializer = True
    return rdd


def _persist(rdd: Any) -> Any:
    return _use_raw_bytes(rdd).persist(pyspark.StorageLevel.DISK_ONLY)


def _fetch_in_batches(rdd: Any, chunk_count: int) -> Iterator[bytes]:
    """Yield the chunks of a one-partition RDD, with one job per `MAX_COLLECT_BYTES`."""

    def select_batch(start: int, chunks: Iterable[bytes]) -> list[bytes]:
        return [chunk for index, chunk in enumerate(chunks) if start <= index < start + batch_size]

    batch_size = max(MAX_COLLECT_BYTES // CHUNK_BYTES, 1)
    for start in range(0, chunk_count, batch_size):
        yield from _use_raw_bytes(rdd.mapPartitions(functools.partial(select_batch, start))).collect()


def _map_values(steps: BroadcastValue, chunks: Iterable[bytes]) -> Iterator[Any]:
    set_task_thread_count()
    functions = steps.load()
    for value in deserialize(chunks):
        for function in functions:
            value = call_returning_errors(function, value)
        yield value


def _combine_values(combine: Callable[[Any, Any], Any], values: Iterator[Any]) -> Iterator[Any]:
    """Yield the combination of `values`, or nothing if there are none."""
    for first in itertools.islice(values, 1):
        yield functools.reduce(functools.partial(call_returning_errors, combine), values, first)


def call_returning_errors(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return `function(*arguments)`, or the `RecfastError` that it raises or that is among `arguments`."""
    for argument in arguments:
        if isinstance(argument, RecfastError):
            return argument
    try:
        return function(*arguments)
    except RecfastError as error:
        return error

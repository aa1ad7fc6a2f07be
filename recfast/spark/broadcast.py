"""Sending values and models to executors, as broadcasts of bounded size.

A query plan references its broadcasts in the JVM, and Spark deletes their blocks on every node once the last such
plan is garbage-collected. No file exists outside those blocks, so derived frames and views need no tracking here.
"""

import functools
import gc
import hashlib
import itertools
import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from recfast.models import Model, load
from recfast.runtime.temporary import temporary_directory
from recfast.spark.dependencies import pyspark
from recfast.spark.serialization import CHUNK_BYTES, deserialize, serialize

BROADCAST_BYTES = 16 << 20  # the driver's heap holds the whole of a broadcast while it is created
MAX_INLINE_BYTES = 512 << 10  # PySpark turns a closure above 1 MB into one broadcast, and never deletes its file

# For each SparkContext and model digest, JVM weak references to the model's broadcasts.
_model_references: weakref.WeakKeyDictionary[Any, dict[str, list[Any]]] = weakref.WeakKeyDictionary()
_model_references_lock = threading.Lock()


class BroadcastValue:
    """A picklable value of any size, for use in a closure."""

    def __init__(self, context: Any, value: Any) -> None:
        chunks = list(serialize([value]))
        self._inline: bytes | None = None
        self._broadcasts: list[Any] = []
        if sum(map(len, chunks)) <= MAX_INLINE_BYTES:
            self._inline = b"".join(chunks)
        else:
            groups = itertools.batched(chunks, BROADCAST_BYTES // CHUNK_BYTES, strict=False)
            self._broadcasts = [_create_broadcast(context, b"".join(group)) for group in groups]

    def load(self) -> Any:
        """Unpickle the value, on an executor."""
        return next(deserialize([self._inline] if self._inline else map(_read_broadcast, self._broadcasts)))

    def destroy(self) -> None:
        """Delete every copy now, from the driver."""
        for broadcast in self._broadcasts:
            broadcast._jbroadcast.destroy()


class BroadcastModel:
    """A snapshot of a model, for use in a closure. Equal models share their broadcasts."""

    def __init__(self, context: Any, model: Model[Any]) -> None:
        with temporary_directory() as directory:
            model.save(path := directory / "model.recfast")
            self._size = path.stat().st_size
            self._target, *self._broadcasts = _broadcast_file(context, path)

    def load(self) -> Model[Any]:
        """Load the model, on an executor. A worker caches it until it runs a task that does not use it."""
        if not hasattr(self._target, "recfast_model"):
            self._target.recfast_model = self._assemble_model()
        model: Model[Any] = self._target.recfast_model
        return model

    def _assemble_model(self) -> Model[Any]:
        path = getattr(self._target, "_path", None)
        if path is not None and os.access(path, os.W_OK):
            # The block file of the empty broadcast is shared by the executor's workers, and deleted by Spark.
            self._write_file(Path(path))
            return load(path, mmap=True)
        with temporary_directory() as directory:  # with spark.io.encryption.enabled, workers get no block file
            (path := directory / "model.recfast").touch()
            self._write_file(path)
            return load(path)

    def _write_file(self, path: Path) -> None:
        """Complete the file. Writers need no lock: all write the same bytes, in order, and none truncates."""
        with path.open("r+b") as file:
            for start, broadcast in zip(itertools.count(0, BROADCAST_BYTES), self._broadcasts):
                if os.fstat(file.fileno()).st_size < min(start + BROADCAST_BYTES, self._size):
                    file.seek(start)
                    file.write(_read_broadcast(broadcast))
                    file.flush()


def release_unused_models(context: Any) -> None:
    """Have Spark delete the broadcasts of models that no frame references, which executors hold in their heaps."""
    with _model_references_lock:
        _collect_unused_models(context, _model_references.get(context, {}))


def _broadcast_file(context: Any, path: Path) -> list[Any]:
    """Return an empty broadcast followed by those of the file's contents, reusing any that still exist."""
    with path.open("rb") as file, _model_references_lock:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        references = _model_references.setdefault(context, {})
        if broadcasts := _restore_broadcasts(context, references.get(digest, [])):
            return broadcasts
        _collect_unused_models(context, references)
        file.seek(0)
        contents: Iterator[bytes] = iter(functools.partial(file.read, BROADCAST_BYTES), b"")
        broadcasts = [_create_broadcast(context, content) for content in itertools.chain([b""], contents)]
        references[digest] = [
            context._jvm.java.lang.ref.WeakReference(broadcast._jbroadcast) for broadcast in broadcasts
        ]
        return broadcasts


def _restore_broadcasts(context: Any, references: Iterable[Any]) -> list[Any]:
    """Wrap the referenced JVM broadcasts for pickling. Return none if any was garbage-collected."""
    broadcasts = []
    for reference in references:
        broadcast = pyspark.Broadcast.__new__(pyspark.Broadcast)
        broadcast._jbroadcast, broadcast._pickle_registry = reference.get(), context._pickled_broadcast_vars
        if broadcast._jbroadcast is None:
            return []
        broadcasts.append(broadcast)
    return broadcasts


def _collect_unused_models(context: Any, references: dict[str, list[Any]]) -> None:
    """Run both garbage collectors if earlier models exist: disk usage alone triggers neither."""
    for digest in [digest for digest, (target, *_) in references.items() if target.refersTo(None)]:
        del references[digest]
    if references:
        gc.collect()
        context._jvm.System.gc()


def _create_broadcast(context: Any, content: bytes) -> Any:
    """Broadcast bytes from a block that Spark deletes. PySpark's own file would stay until the context stops."""
    broadcast = context.broadcast(content)
    # Deserializing the JVM object stores its bytes as a block of the broadcast, as it does on an executor.
    clone = context._jvm.org.apache.commons.lang3.SerializationUtils.clone(broadcast._python_broadcast)
    getattr(broadcast._python_broadcast, "path_$eq")(clone.path())
    os.unlink(broadcast._path)
    _move_pieces_to_disk(context, broadcast._jbroadcast.id())
    return broadcast


def _move_pieces_to_disk(context: Any, broadcast_id: int) -> None:
    """Free the driver's heap of a new broadcast's pieces, which Spark does not evict for a file reader's buffers."""
    storage, manager = context._jvm.org.apache.spark.storage, _get_block_manager(context)
    level, class_tag = storage.StorageLevel.DISK_ONLY(), context._jvm.scala.reflect.ClassTag.Byte()
    defaults = [getattr(manager, f"putBytes$default${position}")() for position in (4, 5, 6)]
    for index in itertools.count():
        piece = storage.BroadcastBlockId(broadcast_id, f"piece{index}")
        if manager.getStatus(piece).isEmpty():
            return
        if (content := manager.memoryStore().getBytes(piece)).isDefined():
            manager.removeBlock(piece, True)
            manager.putBytes(piece, content.get(), level, *defaults, class_tag)


def _get_block_manager(context: Any) -> Any:
    """Call `SparkEnv.blockManager` by a method handle: Py4J's reflection needs classes that PySpark does not ship."""
    java = context._jvm.java
    owner, result = (
        java.lang.Class.forName(f"org.apache.spark.{name}") for name in ("SparkEnv", "storage.BlockManager")
    )
    method_type = java.lang.invoke.MethodType.methodType(result)
    handle = java.lang.invoke.MethodHandles.publicLookup().findVirtual(owner, "blockManager", method_type)
    return handle.invokeWithArguments(java.util.Collections.singletonList(context._jsc.sc().env()))


def _read_broadcast(broadcast: Any) -> bytes:
    """Read the bytes without caching them in the worker, if they are in a file."""
    content: bytes = broadcast.load_from_path(broadcast._path) if hasattr(broadcast, "_path") else broadcast.value
    return content

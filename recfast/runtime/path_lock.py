"""Mutual exclusion between the writers of one file."""

import contextlib
import os
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from recfast.errors import FileError
from recfast.runtime.atomic_file import PathLike, as_path, is_stream, retry_if_denied
from recfast.runtime.file_lock import FileLock

POLL_INTERVAL = 0.02  # seconds; Ctrl-C cannot interrupt a blocking wait on Windows
MAX_NAME_BYTES = 100
_held_locks: set[FileLock] = set()


@contextlib.contextmanager
def lock_for_writing(path: PathLike, on_wait: Callable[[], object] | None = None) -> Iterator[None]:
    """Block until no other process or thread holds the write lock of `path`, and hold it within the block.

    `path` need not exist, and may be replaced within the block. `on_wait` is called once if the lock is contended.
    The lock is advisory, so readers never wait, and it is not reentrant. Pipes and devices are not locked.
    """
    if is_stream(as_path(path)):
        yield
        return
    lock_path = _get_lock_path(as_path(path).resolve())
    while (lock := _try_lock(path, lock_path)) is None:
        if on_wait is not None:
            on_wait()
            on_wait = None
        time.sleep(POLL_INTERVAL)
    try:
        _held_locks.add(lock)
        yield
    finally:
        lock.close(unlink=True)
        _held_locks.discard(lock)


def _get_lock_path(target: Path) -> Path:
    name = target.name
    while len(os.fsencode(name)) > MAX_NAME_BYTES:
        name = name[:-1]
    if name != target.name:  # case-folded, because the file system may ignore case
        name += f"-{zlib.crc32(os.fsencode(target.name.casefold())):08x}"
    return target.with_name(f".{name}.recfast-lock")


def _try_lock(path: PathLike, lock_path: Path) -> FileLock | None:
    try:
        with contextlib.ExitStack() as stack:
            # Access is denied briefly until another user has set a new file's mode, and while Windows deletes one.
            lock = retry_if_denied(lambda: FileLock(lock_path, 0o666))
            stack.callback(lock.close)
            if not lock.try_acquire():
                return None
            stack.pop_all()
            return lock
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error} (lock file {lock_path.name})") from None


def _close_inherited_locks() -> None:
    """Close a forked child's descriptors, which would keep the locks held after the parent is killed."""
    while _held_locks:
        _held_locks.pop().close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_close_inherited_locks)

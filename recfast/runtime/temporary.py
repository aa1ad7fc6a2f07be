"""Temporary files and directories that are removed on exit or, after a kill, by the next run.

The temporary path `NAME` exists only while the lock file `NAME.lock` does. Its process holds that lock, so a lock that
can be acquired marks an abandoned path.
"""

import contextlib
import os
import re
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from recfast.runtime.file_lock import FileLock

LOCK_NAME = re.compile(r"\.?recfast-[0-9a-f]{16}(\.partial)?\.lock")
SIGTERM_EXIT_CODE = 128 + signal.SIGTERM


@contextlib.contextmanager
def temporary_directory(parent: Path | None = None) -> Iterator[Path]:
    """Yield an empty, private directory in `parent` (default: the system's temporary directory).

    It is removed when the creating process leaves the block, and not when a forked child does.
    """
    parent = Path(tempfile.gettempdir()) if parent is None else parent.absolute()
    remove_abandoned_paths(parent)
    with _reserve_path(parent, "recfast-{}") as path:
        path.mkdir(0o700)
        yield path


def reserve_partial_path(parent: Path) -> contextlib.AbstractContextManager[Path]:
    """Reserve an unused, hidden file name in `parent`. A file that has the name at the end of the block is removed."""
    return _reserve_path(parent, ".recfast-{}.partial")


def remove_abandoned_paths(parent: Path) -> None:
    """Remove the temporary paths in `parent` that this user's dead processes left. Errors are ignored."""
    with contextlib.suppress(OSError):
        for name in filter(LOCK_NAME.fullmatch, os.listdir(parent)):
            with contextlib.suppress(OSError):
                if _is_owned_by_user(parent / name):
                    with contextlib.closing(FileLock(parent / name, 0o600)) as lock:
                        if lock.try_acquire():
                            _remove_path_and_lock(lock)


@contextlib.contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Turn SIGTERM into `SystemExit(143)` within the block, so that `with` and `finally` blocks clean up.

    Does nothing off the main thread, if SIGTERM is ignored, or if its handler was not installed from Python.
    """
    previous_handler = signal.getsignal(signal.SIGTERM)
    if threading.current_thread() is not threading.main_thread() or previous_handler in (None, signal.SIG_IGN):
        yield
        return
    is_terminating = False

    def handle_sigterm(*_: object) -> None:
        nonlocal is_terminating
        if not is_terminating:  # a repeated signal must not interrupt the cleanup
            is_terminating = True
            raise SystemExit(SIGTERM_EXIT_CODE)

    try:
        signal.signal(signal.SIGTERM, handle_sigterm)
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
        if is_terminating:  # also if a library caught the exception, or replaced it
            raise SystemExit(SIGTERM_EXIT_CODE)


@contextlib.contextmanager
def _reserve_path(parent: Path, name_template: str) -> Iterator[Path]:
    while True:
        path = parent / name_template.format(os.urandom(8).hex())
        lock = FileLock(path.with_name(f"{path.name}.lock"), 0o600)
        try:
            is_reserved = True
            with contextlib.suppress(OSError):  # on a file system without locks, no other process can lock it either
                is_reserved = lock.try_acquire()  # False if another process locked the new file to clean it up
            if is_reserved:
                yield path
                return
        finally:
            _remove_path_and_lock(lock)


def _remove_path_and_lock(lock: FileLock) -> None:
    path = lock.path.with_suffix("")
    try:
        if not lock.is_inherited:
            shutil.rmtree(path, ignore_errors=True)
            with contextlib.suppress(OSError):
                path.unlink()
    finally:
        lock.close(unlink=not os.path.lexists(path))  # otherwise the next run tries again


def _is_owned_by_user(lock_path: Path) -> bool:
    """Return whether this user owns `lock_path` and its directory. A partial file may have its target's owner."""
    paths = [lock_path, *filter(Path.is_dir, [lock_path.with_suffix("")])]
    return sys.platform == "win32" or all(path.lstat().st_uid == os.geteuid() for path in paths)

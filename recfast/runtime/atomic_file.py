"""Atomic, durable replacement of a file."""

import contextlib
import errno
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from recfast.errors import FileError, InputTypeError
from recfast.runtime.permissions import copy_permissions
from recfast.runtime.temporary import remove_abandoned_paths, reserve_partial_path

if sys.platform == "darwin":
    import fcntl

type PathLike = str | os.PathLike[str]
DESCRIPTOR_PATH = re.compile(r"/dev/std(out|err)|/(dev|proc/self)/fd/\d+")
RETRY_COUNT, RETRY_INTERVAL = 40, 0.05  # seconds


def as_path(path: PathLike) -> Path:
    """Validate the type of `path`, and convert it to a `Path`."""
    if not isinstance(path, str | os.PathLike):
        raise InputTypeError(f"path must be a string or os.PathLike, not {type(path).__name__}")
    return Path(path)


def is_stream(path: Path) -> bool:
    """Return whether `path` is a descriptor, pipe, device or other special file that a rename must not replace."""
    return bool(DESCRIPTOR_PATH.fullmatch(path.as_posix())) or (path.exists() and not path.is_file())


def retry_if_denied[Result](operation: Callable[[], Result]) -> Result:
    """Call `operation`, and repeat it up to `RETRY_COUNT` times while it raises `PermissionError`."""
    for _ in range(RETRY_COUNT):
        with contextlib.suppress(PermissionError):
            return operation()
        time.sleep(RETRY_INTERVAL)
    return operation()


@contextlib.contextmanager
def open_atomic(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a stream whose content replaces `path` atomically and durably if the block raises no exception.

    An existing file keeps its owner, group and permissions. A pipe or a device is appended to.
    """
    target = as_path(path)
    try:
        with target.open("ab") if is_stream(target) else _replace_file(target.resolve()) as stream:
            yield stream
    except FileError, BrokenPipeError:
        raise
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}") from None


@contextlib.contextmanager
def _replace_file(target: Path) -> Iterator[BinaryIO]:
    remove_abandoned_paths(target.parent)
    mode = 0o600 if target.exists() else 0o666  # private until it gets the target's permissions
    with contextlib.ExitStack() as stack:
        partial = None
        if (descriptor := _open_unnamed_file(target.parent, mode)) is None:
            partial = stack.enter_context(reserve_partial_path(target.parent))
            descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), mode)
        with open(descriptor, "wb") as stream:
            yield stream
            stream.flush()
            with contextlib.suppress(FileNotFoundError):
                copy_permissions(target, descriptor)
            _sync_file(descriptor)
            if partial is None:  # link cannot replace a file, so the new one needs a name for the rename
                partial = stack.enter_context(reserve_partial_path(target.parent))
                os.link(f"/proc/self/fd/{descriptor}", partial, follow_symlinks=True)
        if sys.platform == "win32":  # denied while another process reads the target
            retry_if_denied(lambda: partial.replace(target))
        else:
            partial.replace(target)
    _sync_directory(target.parent)


def _open_unnamed_file(directory: Path, mode: int) -> int | None:
    """Open a file that disappears with the process unless it is linked, or return None where that is unsupported."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            return os.open(directory, os.O_WRONLY | os.O_TMPFILE, mode)
    return None


def _sync_file(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # on macOS, fsync does not flush the drive's cache
        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def _sync_directory(directory: Path) -> None:
    try:
        descriptor = os.open(directory, os.O_RDONLY)
    except OSError:  # on Windows, or without read permission
        return
    try:
        _sync_file(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF):  # unsupported
            raise
    finally:
        os.close(descriptor)

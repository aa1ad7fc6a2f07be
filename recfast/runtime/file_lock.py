"""An exclusive advisory lock on an empty file. The operating system releases it when its process dies."""

import contextlib
import io
import os
import sys
from pathlib import Path

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl


class FileLock:
    """An open lock file. It is created with the permissions `mode`, regardless of the umask, unless it exists."""

    def __init__(self, path: Path, mode: int) -> None:
        self.path, self._pid, self._is_acquired = path, os.getpid(), False
        self._file = io.FileIO(_open_or_create(path, mode), "r+")

    def try_acquire(self) -> bool:
        """Acquire the lock without blocking. After a False result, close this object and open the path again."""
        descriptor = self._file.fileno()
        with contextlib.suppress(BlockingIOError, PermissionError, FileNotFoundError):
            if sys.platform == "win32":
                msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
            else:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The previous holder may have unlinked the file since it was opened.
            self._is_acquired = os.path.samestat(os.fstat(descriptor), self.path.stat())
        return self._is_acquired

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a forked child of the one that opened the file."""
        return self._pid != os.getpid()

    def close(self, *, unlink: bool = False) -> None:
        """Release the lock and, with `unlink`, remove the file. A forked child only closes its own descriptor."""
        # POSIX: unlink while locked, or the next holder's file could be removed. Windows cannot unlink an open file.
        if sys.platform == "win32":
            if self._is_acquired:
                msvcrt.locking(self._file.fileno(), msvcrt.LK_UNLCK, 1)
                self._is_acquired = False
            self._file.close()
        try:
            if unlink and not self.is_inherited:
                with contextlib.suppress(OSError):  # another user's in a sticky directory, or open elsewhere on Windows
                    self.path.unlink()
        finally:
            self._file.close()


def _open_or_create(path: Path, mode: int) -> int:
    flags = os.O_RDWR | getattr(os, "O_NOFOLLOW", 0)  # NFS locks require write access
    while True:
        # Without O_CREAT first: Linux rejects that flag for another user's file in a sticky directory.
        with contextlib.suppress(FileNotFoundError):
            return os.open(path, flags)
        with contextlib.suppress(FileExistsError):
            descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL, mode)
            with contextlib.suppress(OSError):  # some file systems have no modes
                os.fchmod(descriptor, mode)
            return descriptor

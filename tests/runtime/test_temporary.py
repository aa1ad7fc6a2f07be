"""Temporary directories after an exit, a fork, SIGTERM and SIGKILL."""

import errno
import os
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from recfast.runtime.file_lock import FileLock
from recfast.runtime.temporary import exit_on_sigterm, remove_abandoned_paths, temporary_directory

from processes import posix_only, root_only, start_python

IMPORTS = """
import contextlib, os, signal, sys
from recfast.runtime.temporary import exit_on_sigterm, temporary_directory
"""
HOLDER = f"""{IMPORTS}
with temporary_directory() as directory:
    (directory / "events").write_text("private")
    print("ready")
    input()
"""


@pytest.fixture
def parent(tmp_path, monkeypatch):
    """An empty directory that is the system's temporary directory, also in child processes."""
    (directory := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(directory))
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    return directory


def test_the_directory_is_private_and_removed_on_exit(parent):
    with temporary_directory() as directory, temporary_directory() as other_directory:
        assert (directory.parent, list(directory.iterdir())) == (parent, [])
        assert directory != other_directory
        assert os.name == "nt" or directory.stat().st_mode & 0o777 == 0o700
        (directory / "events").write_text("private")
    assert not os.listdir(parent)


@pytest.mark.subprocess
def test_the_directory_is_removed_only_after_its_process_dies(parent):
    with start_python(HOLDER) as holder:
        assert holder.stdout.readline() == "ready\n"
        with temporary_directory():
            assert len(list(parent.glob("*/events"))) == 1
    with temporary_directory():
        assert not list(parent.glob("*/events"))
    assert not os.listdir(parent)


@root_only
@pytest.mark.subprocess
@pytest.mark.parametrize("pattern", ["*.lock", "*/"])
def test_another_users_directory_is_kept(parent, pattern):
    with start_python(HOLDER) as holder:
        assert holder.stdout.readline() == "ready\n"
    os.chown(next(parent.glob(pattern)), 12345, 12345)
    remove_abandoned_paths(parent)
    assert len(list(parent.glob("*/events"))) == 1


def test_similar_names_are_kept(parent):
    names = {"recfast-data", "recfast-data.lock", f"recfast-{'0' * 16}"}
    for name in names:
        (parent / name).touch()
    remove_abandoned_paths(parent)
    assert set(os.listdir(parent)) == names


def test_a_cleanup_between_creating_and_locking_causes_a_retry(parent, monkeypatch):
    def clean_up_then_acquire(lock):
        monkeypatch.setattr(FileLock, "try_acquire", try_acquire)
        remove_abandoned_paths(parent)
        return try_acquire(lock)

    try_acquire = FileLock.try_acquire
    monkeypatch.setattr(FileLock, "try_acquire", clean_up_then_acquire)
    with temporary_directory() as directory:
        assert set(os.listdir(parent)) == {directory.name, f"{directory.name}.lock"}


def test_a_file_system_without_locks_works(parent, monkeypatch):
    def fail_to_lock(_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(FileLock, "try_acquire", fail_to_lock)
    with temporary_directory() as directory:
        remove_abandoned_paths(parent)
        assert directory.is_dir()
    assert not os.listdir(parent)


@posix_only
@pytest.mark.subprocess
def test_the_exit_of_a_forked_child_keeps_the_directory_and_its_lock(parent):
    script = f"""{IMPORTS}
with temporary_directory() as directory:
    if os.fork() == 0:
        sys.exit()
    os.wait()
    with temporary_directory():
        print(directory.is_dir())
"""
    with start_python(script) as process:
        assert process.communicate()[0] == "True\n"
    assert not os.listdir(parent)


@pytest.mark.subprocess
def test_a_repeated_or_suppressed_sigterm_still_cleans_up_and_exits_with_143():
    script = f"""{IMPORTS}
with exit_on_sigterm(), contextlib.suppress(SystemExit):
    try:
        signal.raise_signal(signal.SIGTERM)
        print("not interrupted")
    finally:
        signal.raise_signal(signal.SIGTERM)
        print("cleaned up")
"""
    with start_python(script) as process:
        assert (process.communicate()[0], process.returncode) == ("cleaned up\n", 143)


@pytest.mark.parametrize("handler", [signal.SIG_DFL, signal.SIG_IGN, print], ids=["default", "ignored", "custom"])
def test_the_sigterm_handler_is_set_only_on_the_main_thread_and_restored(handler):
    def get_handler_in_block():
        with exit_on_sigterm():
            return signal.getsignal(signal.SIGTERM)

    previous_handler = signal.signal(signal.SIGTERM, handler)
    try:
        assert (get_handler_in_block() is handler) == (handler is signal.SIG_IGN)
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(get_handler_in_block).result() is handler
        assert signal.getsignal(signal.SIGTERM) is handler
    finally:
        signal.signal(signal.SIGTERM, previous_handler)

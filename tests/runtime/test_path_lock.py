"""The write lock excludes other processes and threads."""

import contextlib
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import recfast as rf
from recfast.runtime.path_lock import lock_for_writing

from processes import create_shared_directory, posix_only, root_only, set_umask, start_python, switch_user

IMPORTS = """
import os, pathlib, signal, sys, time
from recfast.runtime.atomic_file import open_atomic
from recfast.runtime.path_lock import lock_for_writing
path = pathlib.Path(sys.argv[1])
"""
HOLDER = f"""{IMPORTS}
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    with lock_for_writing(path, lambda: print("waiting")):
        print("locked")
        input()
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.recfast"


def is_locked(path):
    def stop_waiting():
        raise TimeoutError

    with contextlib.suppress(TimeoutError), lock_for_writing(path, stop_waiting):
        return False
    return True


@pytest.mark.subprocess
def test_processes_lose_no_update(path):
    script = f"""{IMPORTS}
print("ready")
input()
for _ in range(25):
    with lock_for_writing(path):
        count = int(path.read_text()) if path.exists() else 0
        time.sleep(0.001)
        with open_atomic(path) as stream:
            stream.write(b"%d" % (count + 1))
    time.sleep(0.005)
"""
    with contextlib.ExitStack() as stack:
        writers = [stack.enter_context(start_python(script, path)) for _ in range(4)]
        assert [writer.stdout.readline() for writer in writers] == ["ready\n"] * 4
        for writer in writers:
            print(file=writer.stdin, flush=True)
        assert [writer.wait() for writer in writers] == [0] * 4
    assert (path.read_text(), os.listdir(path.parent)) == ("100", [path.name])


def test_threads_lose_no_update(path):
    def increment_count(_):
        with lock_for_writing(path):
            count = int(path.read_text())
            time.sleep(0.001)
            path.write_text(str(count + 1))

    path.write_text("0")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment_count, range(100)))
    assert (path.read_text(), os.listdir(path.parent)) == ("100", [path.name])


def test_on_wait_is_called_once(path, monkeypatch):
    calls = []
    with contextlib.ExitStack() as stack:

        def release_on_third_poll(_):
            calls.append("sleep")
            if calls.count("sleep") == 3:
                stack.close()

        stack.enter_context(lock_for_writing(path, lambda: calls.append("uncontended")))
        monkeypatch.setattr(time, "sleep", release_on_third_poll)
        with lock_for_writing(path, lambda: calls.append("on_wait")):
            assert calls == ["on_wait", "sleep", "sleep", "sleep"]


def test_the_lock_survives_a_save_and_does_not_block_a_load(path):
    model = rf.Popularity().fit(rf.Interactions.from_arrays([1], [2]))
    with lock_for_writing(path):
        model.save(path)
        assert isinstance(rf.load(path), rf.Popularity)
        assert is_locked(path)
    assert not is_locked(path)


@posix_only
def test_symlinks_share_a_lock_and_long_names_do_not(tmp_path):
    first, second = (tmp_path / ("推" * 84 + suffix) for suffix in "ab")
    (link := tmp_path / "current").symlink_to(first)
    with lock_for_writing(link):
        assert (is_locked(first), is_locked(second)) == (True, False)


@posix_only
def test_a_device_is_not_locked():
    with lock_for_writing(os.devnull):
        assert not is_locked(os.devnull)


def test_a_missing_directory_raises_a_file_error(tmp_path):
    with pytest.raises(rf.FileError, match=r"cannot write .*model"):
        is_locked(tmp_path / "missing" / "model")


@pytest.mark.subprocess
def test_a_killed_holder_releases_the_lock(path):
    with start_python(HOLDER, path) as holder:
        assert holder.stdout.readline() == "locked\n"
        with start_python(HOLDER, path) as waiter:
            assert waiter.stdout.readline() == "waiting\n"
            holder.kill()
            assert waiter.communicate("\n")[0] == "locked\n"
    assert not os.listdir(path.parent)


@posix_only
@pytest.mark.subprocess
def test_ctrl_c_interrupts_the_wait(path):
    with lock_for_writing(path), start_python(HOLDER, path) as waiter:
        assert waiter.stdout.readline() == "waiting\n"
        waiter.send_signal(signal.SIGINT)
        assert waiter.stdout.readline() == "interrupted\n"
        assert is_locked(path)


@posix_only
@pytest.mark.subprocess
def test_a_forked_child_neither_releases_nor_keeps_the_lock(path):
    script = f"""{IMPORTS}
with lock_for_writing(path):
    if os.fork() == 0:
        sys.exit()
    os.wait()
    if os.fork() == 0:
        print("forked")
    sys.stdin.read()
"""
    with start_python(script, path) as holder:
        assert holder.stdout.readline() == "forked\n"
        assert is_locked(path)
        holder.kill()
        holder.wait()
        assert not is_locked(path)


@root_only
@pytest.mark.subprocess
@pytest.mark.parametrize("mode", [0o777, 0o1777], ids=["shared", "sticky"])
def test_two_users_share_the_lock(mode):
    with create_shared_directory(mode) as directory, set_umask(0o077):
        with start_python(HOLDER, path := directory / "model") as holder:
            assert holder.stdout.readline() == "locked\n"
            with switch_user(12345):
                assert is_locked(path)
        with switch_user(12345), lock_for_writing(path):
            assert is_locked(path)

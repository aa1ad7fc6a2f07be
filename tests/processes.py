"""Child processes and user ids for the file system tests."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

posix_only = pytest.mark.skipif(os.name == "nt", reason="POSIX signals, fork or permissions")
root_only = pytest.mark.skipif(os.name == "nt" or os.geteuid() != 0, reason="changes the user id")


@contextlib.contextmanager
def start_python(script, *arguments):
    """Run `script` with text pipes for stdin and stdout, and kill it at the end of the block."""
    command = [sys.executable, "-u", "-c", script, *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def switch_user(user_id, groups=()):
    """Set the effective user and group ids to `user_id` within the block."""
    previous_group, previous_groups = os.getegid(), os.getgroups()
    try:
        os.setgroups(groups)
        os.setegid(user_id)
        os.seteuid(user_id)
        yield
    finally:
        os.seteuid(0)
        os.setegid(previous_group)
        os.setgroups(previous_groups)


@contextlib.contextmanager
def create_shared_directory(mode=0o777):
    """Yield a directory that other users can access, unlike `tmp_path`."""
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        os.chmod(directory, mode)
        yield Path(directory)


@contextlib.contextmanager
def set_umask(mask):
    previous_mask = os.umask(mask)
    try:
        yield
    finally:
        os.umask(previous_mask)

"""Atomic replacement keeps a file's permissions, is durable and leaves no partial file."""

import errno
import os
import stat
import struct
import sys

import pytest

import recfast as rf
from recfast.runtime import atomic_file
from recfast.runtime.atomic_file import open_atomic

from processes import create_shared_directory, posix_only, root_only, set_umask, start_python, switch_user

ACCESS_ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"
WRITER = """
import os, sys
from recfast.runtime.atomic_file import open_atomic
if sys.argv[2] == "False":
    vars(os).pop("O_TMPFILE", None)
with open_atomic(sys.argv[1]) as stream:
    stream.write(b"child")
    stream.flush()
    print("writing")
    input()
"""


@pytest.fixture(params=[False, True], ids=["named", "O_TMPFILE"], autouse=True)
def is_unnamed(request, tmp_path, monkeypatch):
    if not request.param:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    elif (descriptor := atomic_file._open_unnamed_file(tmp_path, 0o600)) is None:
        pytest.skip("no O_TMPFILE")
    else:
        os.close(descriptor)
    return request.param


@pytest.fixture
def path(tmp_path):
    (tmp_path / "output").write_bytes(b"old")
    return tmp_path / "output"


def replace_content(path):
    with open_atomic(path) as stream:
        stream.write(b"new\n")
    assert path.read_bytes() == b"new\n"


def get_permissions(path):
    status = path.stat()
    return status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)


def build_acl(group_bits, other_bits):
    """Build an ACL that lets user 54321 read."""
    entries = [(0x01, 6, -1), (0x02, 4, 54321), (0x04, group_bits, -1), (0x10, 6, -1), (0x20, other_bits, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def set_attribute(path, name, value):
    try:
        os.setxattr(path, name, value)
    except AttributeError, OSError:
        pytest.skip(f"no support for {name}")


@root_only
@pytest.mark.parametrize("mode", [0o640, 0o400, 0o6750], ids=oct)
def test_root_keeps_the_owner_group_and_mode(path, mode):
    os.chown(path, 12345, 12346)
    path.chmod(mode)
    replace_content(path)
    assert get_permissions(path) == (12345, 12346, mode)


@root_only
@pytest.mark.parametrize(
    ("groups", "mode", "expected_group", "expected_mode"),
    [([200], 0o660, 200, 0o660), ([], 0o640, 101, 0o600), ([], 0o6664, 101, 0o644), ([], 0o604, 101, 0o600)],
)
def test_another_user_keeps_the_group_or_narrows_the_mode(groups, mode, expected_group, expected_mode):
    with create_shared_directory() as directory:
        (path := directory / "output").touch()
        os.chown(path, 100, 200)
        path.chmod(mode)
        with switch_user(101, groups):
            replace_content(path)
        assert get_permissions(path) == (101, expected_group, expected_mode)


@root_only
def test_an_acl_keeps_its_named_users_when_the_group_is_lost():
    with create_shared_directory() as directory:
        (path := directory / "output").touch()
        set_attribute(path, ACCESS_ACL, build_acl(group_bits=6, other_bits=0))
        with switch_user(101):
            replace_content(path)
        assert os.getxattr(path, ACCESS_ACL) == build_acl(group_bits=0, other_bits=0)


def test_the_acl_and_extended_attributes_are_kept(path):
    expected = {ACCESS_ACL: build_acl(group_bits=0, other_bits=4), "user.origin": b"nightly"}
    for name, value in expected.items():
        set_attribute(path, name, value)
    replace_content(path)
    assert {name: os.getxattr(path, name) for name in expected} == expected


def test_the_default_acl_applies_only_to_a_new_file(path):
    set_attribute(path.parent, DEFAULT_ACL, build_acl(group_bits=4, other_bits=0))
    replace_content(path)
    replace_content(path.with_name("new"))
    assert ACCESS_ACL not in os.listxattr(path)
    assert ACCESS_ACL in os.listxattr(path.with_name("new"))


@posix_only
def test_a_replacement_is_private_while_written_and_a_new_file_follows_the_umask(path):
    path.chmod(0o640)
    with set_umask(0o002), open_atomic(path) as stream:
        assert os.fstat(stream.fileno()).st_mode & 0o077 == 0
        replace_content(path.with_name("new"))
    assert [get_permissions(file)[2] for file in (path, path.with_name("new"))] == [0o640, 0o664]


@posix_only
def test_the_file_is_synced_before_the_rename_and_the_directory_after(path, monkeypatch):
    calls = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: calls.append((os.fstat(descriptor).st_ino, path.read_bytes())))
    replace_content(path)
    assert calls == [(path.stat().st_ino, b"old"), (path.parent.stat().st_ino, b"new\n")]


@posix_only
def test_a_directory_sync_error_is_reported_unless_the_call_is_unsupported(path, monkeypatch):
    def fail_for_directory(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(error_code, os.strerror(error_code))

    monkeypatch.setattr(os, "fsync", fail_for_directory)
    error_code = errno.EINVAL
    replace_content(path)
    error_code = errno.EIO
    with pytest.raises(rf.FileError, match="Input/output error"):
        replace_content(path)


@pytest.mark.parametrize("name", ["推" * 85, "é" * 127, "\U0001f600" * 63], ids=["3 bytes", "2 bytes", "4 bytes"])
def test_the_longest_non_ascii_names_work(tmp_path, name):
    if sys.platform == "win32":
        name = name[: 240 - len(str(tmp_path))]
    replace_content(tmp_path / name)
    assert len(os.listdir(tmp_path)) == 1


def test_an_exception_leaves_only_the_old_file(path):
    with pytest.raises(KeyboardInterrupt), open_atomic(path):
        raise KeyboardInterrupt
    assert (path.read_bytes(), list(path.parent.iterdir())) == (b"old", [path])


@pytest.mark.subprocess
def test_next_write_removes_the_files_of_a_killed_writer(path, is_unnamed):
    with start_python(WRITER, path.with_name("other"), is_unnamed) as writer:
        assert writer.stdout.readline() == "writing\n"
    assert (list(path.parent.iterdir()) == [path]) == is_unnamed
    replace_content(path)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.subprocess
def test_a_live_writer_keeps_its_partial_file(path, is_unnamed):
    with start_python(WRITER, path, is_unnamed) as writer:
        assert writer.stdout.readline() == "writing\n"
        replace_content(path)
        writer.communicate("\n")
    assert (writer.returncode, path.read_bytes(), list(path.parent.iterdir())) == (0, b"child", [path])

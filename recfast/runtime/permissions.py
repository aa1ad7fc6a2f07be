"""Copying a file's owner, group, mode, POSIX ACL and extended attributes to its replacement."""

import contextlib
import functools
import operator
import os
import stat
import struct
import sys
from pathlib import Path

ACL_ATTRIBUTE = "system.posix_acl_access"
ACL_HEADER_BYTES = 4
ACL_ENTRY = struct.Struct("<HHI")  # tag, permission bits, user or group id
ACL_GROUP_OBJ, ACL_OTHER = 0x04, 0x20  # the named groups and the mask have the tags between these
CONTENT_ATTRIBUTES = {"security.capability", "security.evm", "security.ima"}  # valid only for the old content


def copy_permissions(source: Path, descriptor: int) -> None:
    """Copy the metadata that this user may set from `source` to `descriptor`, without widening any user's access.

    If the group cannot be kept, users move between the group and other classes, so both get their intersection.
    """
    if sys.platform == "win32":
        return
    status = source.stat()
    mode = status.st_mode & 0o777
    with contextlib.suppress(OSError):
        os.fchown(descriptor, -1, status.st_gid)
    is_group_kept = os.fstat(descriptor).st_gid == status.st_gid
    if not is_group_kept:
        mode = mode & 0o700 | (mode >> 3 & mode & 0o7) * 0o11
    if _copy_attributes(source, descriptor, is_group_kept):  # the ACL sets the group and other bits
        mode = mode & 0o700 | os.fstat(descriptor).st_mode & 0o077
    with contextlib.suppress(OSError):  # some file systems have no modes
        os.fchmod(descriptor, mode)
    with contextlib.suppress(OSError):  # last, because only the owner may set the rest
        os.fchown(descriptor, status.st_uid, -1)
        if is_group_kept:  # fchown clears the set-id bits
            os.fchmod(descriptor, mode | stat.S_IMODE(status.st_mode) & ~0o777)


def _copy_attributes(source: Path, descriptor: int, is_group_kept: bool) -> bool:
    """Copy the extended attributes, and return whether `source` has an ACL."""
    if sys.platform != "linux":
        return False
    names: set[str] = set()
    with contextlib.suppress(OSError):
        names = set(os.listxattr(source))
    for name in names - CONTENT_ATTRIBUTES - {ACL_ATTRIBUTE}:
        with contextlib.suppress(OSError):
            os.setxattr(descriptor, name, os.getxattr(source, name))
    with contextlib.suppress(OSError):
        if ACL_ATTRIBUTE in names:
            acl = os.getxattr(source, ACL_ATTRIBUTE)
            os.setxattr(descriptor, ACL_ATTRIBUTE, acl if is_group_kept else _restrict_acl(acl))
        else:
            os.removexattr(descriptor, ACL_ATTRIBUTE)  # inherited from the directory's default ACL
    return ACL_ATTRIBUTE in names


def _restrict_acl(acl: bytes) -> bytes:
    """Limit the owning group and other entries to the permissions that every group and other had."""
    entries = list(ACL_ENTRY.iter_unpack(acl[ACL_HEADER_BYTES:]))
    common_bits = functools.reduce(operator.and_, (bits for tag, bits, _ in entries if tag >= ACL_GROUP_OBJ))
    return acl[:ACL_HEADER_BYTES] + b"".join(
        ACL_ENTRY.pack(tag, common_bits if tag in (ACL_GROUP_OBJ, ACL_OTHER) else bits, qualifier)
        for tag, bits, qualifier in entries
    )

"""One lock per model, which serializes its writers. Readers take no lock: they read one immutable state.

The locks are kept outside the models, so that copies and pickles do not include them.
"""

import os
import threading
import weakref

_LOCKS: weakref.WeakKeyDictionary[object, threading.Lock] = weakref.WeakKeyDictionary()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_LOCKS.clear)  # the owning threads do not exist in the child


def get_writer_lock(model: object) -> threading.Lock:
    """Return the lock that a call must hold from reading `model`'s state until it has replaced it."""
    return _LOCKS.setdefault(model, threading.Lock())

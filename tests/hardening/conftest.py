import contextlib
import sys
import time
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def limit_resources():
    """Return a context manager that allows 1 GB of additional address space and asserts under 30 s of CPU time."""
    if sys.platform != "linux":
        pytest.skip("needs RLIMIT_AS")
    import resource

    @contextlib.contextmanager
    def apply_limits():
        previous_limits, start_time = resource.getrlimit(resource.RLIMIT_AS), time.process_time()
        used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 10**9, previous_limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_AS, previous_limits)
        assert time.process_time() - start_time < 30

    return apply_limits

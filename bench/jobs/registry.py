"""The job registry, and the data sizes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bench import peers

THREADS = peers.THREADS


@dataclass
class Job:
    """recfast's call, its peers' calls, and a function that formats a quality metric of any of their results."""

    run: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]
    format_quality: Callable[[Any], str] = lambda result: ""
    n_requests: int = 1  # per call of `run`
    peers_need_warmup: bool = False  # whether a peer's first call includes lazy initialization


JOBS: dict[str, Callable[[float], Job]] = {}


def register_job(build_job: Callable[[float], Job]) -> Callable[[float], Job]:
    """Register `build_job` under its function name."""
    JOBS[build_job.__name__] = build_job
    return build_job


def scale_dimensions(scale: float, *sizes: int) -> tuple[int, ...]:
    """Return the dimensions `sizes` of a matrix after its area is multiplied by `scale`."""
    return tuple(round(size * scale**0.5) for size in sizes)


def get_event_shape(scale: float) -> tuple[int, int, int]:
    """Return the user, item and event counts at `scale`."""
    return (*scale_dimensions(scale, 70_000, 20_000), round(10_000_000 * scale))

"""Benchmark jobs and their peer implementations. Timings are end to end, conversions included.

A job is a function of `scale`, the scale factor of its data size. Its name and docstring appear in docs/benchmarks.md.
Peers are imported lazily. Use only recfast's public API here: `bench.compare` runs these jobs on older revisions.
"""

from bench.jobs import arrays, collaborative, commands, loading, serving
from bench.jobs.registry import JOBS, THREADS, Job

__all__ = ["JOBS", "THREADS", "Job", "arrays", "collaborative", "commands", "loading", "serving"]

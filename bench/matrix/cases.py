"""The input data of the cells, in each library's format."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

import recfast as rf
from bench import real, synthetic
from bench.jobs.registry import Job, get_event_shape

SHAPES = {"100": (15, 25, 100), "100k": (3000, 2000, 100_000)}
SIZES = ("100", "100k", "10M")


class Cell(NamedTuple):
    """One benchmark: an operation, through an interface, on a case."""

    operation: str
    interface: str
    case: str
    build_job: Callable[[], Job]


@dataclass(frozen=True)
class Case:
    """A data set of events. Peers get row and column indices, so their times exclude id mapping."""

    size: str
    string_ids: bool
    scale: float
    shape: tuple[int, int, int] | None = None
    """The counts of users, items and events, if `size` does not name them."""

    def __str__(self) -> str:
        return f"{self.size}{' events' * (self.size in SIZES)}{', string ids' * self.string_ids}"

    @cached_property
    def columns(self) -> synthetic.Arrays:
        """The user index, item index and rating of each event."""
        if self.shape:
            return synthetic.generate_events(*self.shape)
        if self.size in SIZES:
            return synthetic.generate_events(*SHAPES.get(self.size, get_event_shape(self.scale)))
        if self.size == "one user with 100k":
            base, n_items = synthetic.generate_events(*SHAPES["100k"]), max(round(100_000 * self.scale), 2000)
            users, items = (
                np.append(base["users"], np.full(n_items, 3000)),
                np.append(base["items"], np.arange(n_items)),
            )
            return {"users": users, "items": items, "ratings": np.ones(len(users), np.float32)}
        train = real.load_test_split(self.size)[0]
        ratings = np.ones(len(train)) if train.ratings is None else train.ratings
        return {"users": train.user_index, "items": train.item_index, "ratings": ratings}

    @cached_property
    def matrix(self) -> sparse.csr_matrix:
        """Users x items, with a 1 for each event."""
        users, items, _ = self.columns.values()
        return sparse.csr_matrix((np.ones(len(users), np.float32), (users, items)))

    @cached_property
    def frame(self) -> Any:
        """The events as a pandas frame, with timestamps."""
        import pyarrow as pa

        users, items, ratings = self.columns.values()
        if self.string_ids:
            users, items = (
                pa.array(self.to_ids(np.arange(column.max() + 1))).take(column) for column in (users, items)
            )
        times = 1_600_000_000 + np.random.default_rng(0).integers(10**8, size=len(ratings))
        return pa.table({"user": users, "item": items, "rating": ratings, "time": times}).to_pandas()

    @cached_property
    def ratings(self) -> rf.Interactions:
        """The interactions with ratings and timestamps."""
        return rf.Interactions.from_frame(self.frame)

    @cached_property
    def events(self) -> rf.Interactions:
        """The interactions without ratings or timestamps, in the order of `matrix`."""
        entries = self.matrix.tocoo()
        users, items = (rf.Ids(self.to_ids(np.arange(size))) for size in entries.shape)
        return rf.Interactions(users, items, entries.row, entries.col.copy())

    def to_ids(self, indices: np.ndarray) -> np.ndarray:
        """Return the ids of the row or column `indices`."""
        return np.array([f"id-{n:07}" for n in indices], dtype=object) if self.string_ids else indices.astype(np.int64)

    def get_file(self, suffix: str) -> Path:
        """Return the path of a cached file of `frame`. `suffix` is "csv" or "parquet"."""
        import polars as pl

        path = synthetic.CACHE_DIRECTORY / f"events-{len(self.columns['users'])}-{self.string_ids}.{suffix}"
        if not path.exists():
            getattr(pl.from_pandas(self.frame), f"write_{suffix}")(temporary_path := path.with_suffix(".partial"))
            temporary_path.rename(path)
        return path


get_case = functools.lru_cache(2)(Case)

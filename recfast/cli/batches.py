"""Detection of events that a saved model already contains, using digests stored in the model file."""

import argparse
import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import recfast as rf
from recfast.cli import inputs
from recfast.data.readers.paths import find_files
from recfast.errors import RecfastError
from recfast.evaluation.overlap import match_test_pairs
from recfast.models.base import replace_fitted_model
from recfast.models.requests import get_fitted_model
from recfast.runtime.temporary import temporary_directory

type Digest = tuple[int, str]
"""A file's size and SHA-256; or 0 and the SHA-256 of parsed events, which also covers pipes and other formats."""

MAX_DIGESTS = 20_000  # the newest are kept
CHUNK_BYTES = 1 << 20
MAX_EMPTY_FILE_BYTES = 1 << 16  # a file up to this size may contain only a header
MIN_DUPLICATE_PAIRS = 5  # fewer may share their timestamps by chance
MIN_DUPLICATE_FRACTION = 0.05
MIN_SAME_DAY_DUPLICATE_FRACTION = 0.5  # with date-only timestamps, distinct batches of one day share some pairs


def digest_files(patterns: list[str], known: frozenset[Digest] = frozenset()) -> list[tuple[Path, list[Digest]]]:
    """Return each regular file with the digests of its prefixes whose size is in `known`, then its full digest."""
    sizes, results = sorted({size for size, _ in known if size}), []
    for path in filter(Path.is_file, find_files(patterns)):
        hasher, digests, file_size = hashlib.sha256(), [], path.stat().st_size
        with path.open("rb") as file:
            for size in [*(size for size in sizes if size < file_size), file_size]:
                while chunk := file.read(min(CHUNK_BYTES, size - file.tell())):
                    hasher.update(chunk)
                digests.append((size, hasher.hexdigest()))
        results.append((path, digests))
    return results


def digest_events(events: rf.Interactions) -> Digest:
    """Return the digest of `events`, in their row order."""
    hasher = hashlib.sha256(ascii((events.users[:], events.catalogue[:])).encode())
    for column in (events.user_index, events.item_index, events.ratings, events.weights, events.times):
        hasher.update(b"|" if column is None else np.ascontiguousarray(column).view(np.uint8))
    return 0, hasher.hexdigest()


def find_duplicate_batch(
    model: rf.Model[Any], events: rf.Interactions, options: argparse.Namespace
) -> tuple[str | None, list[Digest]]:
    """Return why `events` duplicate data in `model`, or None; and the digests of `events` and their files."""
    known, cause = frozenset(get_fitted_model(model).batch_digests), None
    paths_by_digest: dict[Digest, Path] = {}
    for path, digests in digest_files(options.data, known):
        for digest in digests:
            is_full_file = digest is digests[-1]
            if digest in known and _count_events(model, path, digest[0], options) >= (1 if is_full_file else 2):
                prefix_text = "" if is_full_file else f"the first {digest[0]:,} bytes of "
                cause = cause or f"the model already has the events in {prefix_text}{path}"
        if digests[-1] in paths_by_digest and _count_events(model, path, digests[-1][0], options):
            cause = cause or f"{paths_by_digest[digests[-1]]} and {path} contain the same events"
        paths_by_digest[digests[-1]] = path
    if not len(events):
        return None, []
    events_digest = digest_events(events)
    if cause is None and events_digest in known:
        cause = f"the model already has these {len(events):,} events"
    if cause is None:
        pairs, _, _, times = match_test_pairs(get_fitted_model(model).data, events, options.threads)
        min_fraction = MIN_DUPLICATE_FRACTION if len(np.unique(times)) > 2 else MIN_SAME_DAY_DUPLICATE_FRACTION
        if len(times) >= max(MIN_DUPLICATE_PAIRS, min_fraction * pairs.size):
            cause = f"the model already has {len(times):,} of these {pairs.size:,} (user, item, time) events"
    return cause, [*paths_by_digest, events_digest]


def record_digests(model: rf.Model[Any], digests: list[Digest]) -> None:
    """Add `digests` to those that `model` saves."""
    replace_fitted_model(
        model,
        lambda fitted: replace(
            fitted, batch_digests=tuple(dict.fromkeys((*fitted.batch_digests, *digests)))[-MAX_DIGESTS:]
        ),
    )


def _count_events(model: rf.Model[Any], path: Path, size: int, options: argparse.Namespace) -> int:
    """Count the events in the first `size` bytes of `path`. For a large prefix, return `size` without parsing."""
    if size > MAX_EMPTY_FILE_BYTES:
        return size
    with temporary_directory() as directory, path.open("rb") as file:
        prefix = directory.joinpath(
            *(prefix_text for prefix_text in path.parent.parts if "=" in prefix_text), path.name
        )
        prefix.parent.mkdir(parents=True, exist_ok=True)  # name=value directories are columns
        prefix.write_bytes(file.read(size))
        try:
            return len(
                inputs.read_events_for_model(model, argparse.Namespace(**vars(options) | {"data": [prefix]}), True)
            )
        except RecfastError:
            return 0

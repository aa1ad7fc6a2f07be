"""Adding events to training data, and removing users from it."""

from dataclasses import replace

import numpy as np

from recfast.data.ids import Ids
from recfast.data.interactions import Interactions
from recfast.data.pairs import align_rating_column, drop_ignored_events, has_ratings, has_unrated_events
from recfast.errors import Argument, InputError
from recfast.feedback.merging import merge_event_weights, merge_events
from recfast.feedback.rating_scale import compute_mean_rating
from recfast.feedback.sequences import UserSequences
from recfast.feedback.time_decay import build_missing_times_error
from recfast.feedback.training_data import TrainingData
from recfast.feedback.user_items import UserItemMatrix
from recfast.runtime.validation import Array


def add_events(
    data: TrainingData, events: Interactions, needs_times: bool, threads: int | None
) -> tuple[TrainingData, Array, Array]:
    """Return `data` with `events`, and the indices of the users and of the items that have such an event."""
    aligned = _align_ratings(data, events)
    if not data.check_times(events) and needs_times:
        raise build_missing_times_error("the new events have none")
    event_weights = merge_event_weights(data.event_weights, events.event_weights)
    has_unrated = data.has_unrated_events or has_unrated_events(events)
    data = aligned.with_ids(
        data.users.union("the new events' users", events.users),
        data.catalogue.union("the new events' items", events.catalogue),
    )
    events = drop_ignored_events(align_rating_column(events, data.user_items.is_rated))
    users, items = data.find_indices("the new events", events)
    events = replace(events, users=data.users, catalogue=data.catalogue, user_index=users, item_index=items)
    user_items, event_log, changed_users = merge_events(data.user_items, data.event_log, events, threads)
    data = replace(
        data,
        user_items=user_items,
        mean_rating=compute_mean_rating(user_items, threads),
        event_log=event_log,
        has_unrated_events=has_unrated,
        event_weights=event_weights,
        sequences=None if data.sequences is None else data.sequences.merge(UserSequences.from_interactions(events)),
    )
    return data, changed_users, np.unique(items)


def clear_users(data: TrainingData, is_cleared: Array, threads: int | None) -> TrainingData:
    """Return `data` without the events of the users whose flag in `is_cleared` is true. They keep their indices."""
    rows = np.where(is_cleared, np.int32(-1), np.arange(len(data.users), dtype=np.int32))
    user_items, event_log = data.user_items[rows], data.event_log
    return replace(
        data,
        user_items=user_items,
        mean_rating=compute_mean_rating(user_items, threads),
        event_log=event_log and event_log.select(~is_cleared[event_log.users]),
        sequences=None if data.sequences is None else data.sequences[rows],
    )


def select_users(data: TrainingData, users: Array) -> TrainingData:
    """Return `data` with only `users`, which are ascending indices, renumbered. The others must have no events."""
    matrix, event_log = data.matrix, data.event_log
    matrix = replace(matrix, indptr=np.append(matrix.indptr[users], matrix.size))
    return replace(
        data,
        users=Ids(data.users.take(users)),
        user_items=replace(data.user_items, matrix=matrix),
        event_log=event_log and replace(event_log, users=users.searchsorted(event_log.users).astype(np.int32)),
        sequences=None if data.sequences is None else data.sequences[users],
    )


def _align_ratings(data: TrainingData, events: Interactions) -> TrainingData:
    """Return `data`, as rated data if `events` has its first ratings. Raise `InputError` if they cannot be merged."""
    if data.user_items.is_rated:
        if events.ratings is None and not data.has_unrated_events:
            raise InputError(
                "the model was fitted with ratings, so the new events must come with them",
                hint=t"name their column with {Argument('rating')}",
            )
        return data
    if not has_ratings(events):
        return data
    # Rated data ignores returns, so a fully returned pair would become positive.
    if not data.has_unrated_events or not data.matrix.data.all():
        raise InputError(
            "the model was fitted without ratings, so the new events must come without them",
            hint=t"read them with {Argument('rating', False)}",
        )
    matrix = data.matrix.with_data(np.full(data.matrix.size, np.nan, np.float32))
    sequences = data.sequences
    if sequences is not None:
        sequences = replace(sequences, values=np.full(len(sequences.values), np.nan))
    user_items = UserItemMatrix(matrix, True, data.user_items.times)
    return replace(data, user_items=user_items, event_log=None, sequences=sequences)

"""Fitting on events that are partitioned by user and are never collected."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from recfast.data.features.item_features import ItemFeatures
from recfast.data.ids import Ids
from recfast.data.interactions import Interactions
from recfast.data.pairs import has_ratings, has_unrated_events
from recfast.errors import InputError, UnsupportedError
from recfast.feedback.item_statistics import ItemStatistics
from recfast.feedback.merging import merge_event_weights
from recfast.feedback.partitions import Partitions, sum_partitions
from recfast.feedback.rating_scale import compute_positive_threshold
from recfast.feedback.time_decay import build_missing_times_error
from recfast.feedback.training_data import TrainingData
from recfast.feedback.user_items import UserItemMatrix
from recfast.feedback.weighting import Feedback, FeedbackWeighting
from recfast.models.base import Model, fit_partitioned_state, set_fitted_model
from recfast.models.catalogue import build_catalogue, check_features
from recfast.models.registry import MODELS
from recfast.runtime.validation import Array
from recfast.serving.fitted_model import FittedModel


def check_partitionable(model: object) -> None:
    """Raise `UnsupportedError` unless `model` has the capability `fits_on_partitions`."""
    classes = [entry.cls for entry in MODELS if entry.cls.CAPABILITIES.fits_on_partitions]
    if type(model) not in classes:
        names = ", ".join(sorted(cls.__name__ for cls in classes))
        raise UnsupportedError(f"{type(model).__name__} cannot be fitted on partitions; these can: {names}")


def fit_partitioned(
    model: Model[Any],
    events: Partitions,
    items: ItemFeatures | None,
    columns: dict[str, str],
    na_values: dict[str, list[str]] | None = None,
) -> None:
    """Fit `model` on `events`, whose partitions are `Interactions` with no user in common. The model stores no user.

    `items` is as for `Model.fit`. `columns` and `na_values` are those that the events were read with, by role.
    """
    needs_times = model.capabilities.needs_times
    empty_events, item_ids, is_rated, has_unrated, event_weights = events.reduce(_summarize_events, _merge_summaries)
    if needs_times and empty_events.times is None:
        raise build_missing_times_error("the training data has none")
    if not len(item_ids):
        raise InputError("there are no events to fit")
    catalogue = build_catalogue([] if items is None else [check_features("items", items)], Ids(item_ids))
    partitions = events.map(lambda part: _aggregate_events(part.with_catalogue(catalogue), needs_times, is_rated))
    n_users, item_counts, rating_counts, rating_sum = sum_partitions(partitions, _compute_totals)

    def reduce_user_items(read: Callable[[UserItemMatrix], Any], combine: Callable[[Any, Any], Any]) -> Any:
        return partitions.reduce(lambda part: read(part.user_items), combine)

    def reduce_ratings(read: Callable[[UserItemMatrix], Any], combine: Callable[[Any, Any], Any]) -> Any:
        return partitions.reduce(lambda part: read(part.rated_data.user_items), combine)

    mean_rating = rating_sum / max(int(rating_counts.sum()), 1) if is_rated else None
    threshold = None if mean_rating is None else compute_positive_threshold(mean_rating, reduce_ratings)
    data = replace(
        _aggregate_events(empty_events, needs_times, is_rated).with_items(catalogue),
        mean_rating=mean_rating,
        global_statistics=ItemStatistics(n_users, item_counts, threshold, rating_counts if has_unrated else None),
        has_unrated_events=has_unrated,
        event_weights=event_weights,
    )
    weighting = FeedbackWeighting.from_data(data, model.min_rating, model.half_life, model.amounts, reduce_user_items)
    partitions = partitions.map(lambda part: Feedback(replace(part, mean_rating=mean_rating), weighting))
    (popularity,) = sum_partitions(partitions, lambda part: (part.compute_popularity(None),))
    # The copy is unfitted, so the functions that are sent to the partitions capture no earlier state.
    state = fit_partitioned_state(model.with_settings(threads=None), Feedback(data, weighting), partitions, popularity)
    set_fitted_model(model, FittedModel(state, items, popularity, columns, na_values=na_values or {}))


class _Summary(NamedTuple):
    """The properties that all partitions must share before any is aggregated."""

    empty_events: Interactions
    """The columns, without rows."""
    item_ids: Array
    is_rated: bool
    has_unrated_events: bool
    event_weights: dict[str, float]


def _summarize_events(events: Interactions) -> _Summary:
    empty_events = replace(
        events.select(np.zeros(len(events), np.bool_)),
        users=Ids(events.users.values[:0]),
        catalogue=Ids(events.catalogue.values[:0]),
        sessions=None,
        session_index=None,
    )
    is_rated = len(events) > 0 and has_ratings(events)
    return _Summary(empty_events, events.catalogue.values, is_rated, has_unrated_events(events), events.event_weights)


def _merge_summaries(first: _Summary, second: _Summary) -> _Summary:
    nonempty = first if len(first.item_ids) else second  # an empty array may have another id type
    both_have_items = len(first.item_ids) and len(second.item_ids)
    return _Summary(
        nonempty.empty_events,
        np.union1d(first.item_ids, second.item_ids) if both_have_items else nonempty.item_ids,
        first.is_rated or second.is_rated,
        first.has_unrated_events or second.has_unrated_events,
        merge_event_weights(first.event_weights, second.event_weights),
    )


def _aggregate_events(events: Interactions, needs_times: bool, is_rated: bool) -> TrainingData:
    """Return the training data of one partition, without the fields that only an update reads."""
    data = TrainingData.from_interactions(events, None, is_rated=is_rated)
    user_items = data.user_items if needs_times else replace(data.user_items, times=None)
    return replace(data, user_items=user_items, event_log=None)


def _compute_totals(data: TrainingData) -> tuple[int, Array, Array, float]:
    rated = data.rated_data
    rating_sum = (data.mean_rating or 0) * rated.matrix.size
    return data.n_active_users, data.item_counts[:-1], rated.item_counts[:-1], rating_sum

"""The operations that a model supports, and the data that it requires."""

from typing import NamedTuple


class Capabilities(NamedTuple):
    """The operations that a model supports and the data that it requires, as `Model.capabilities` returns them."""

    predicts_ratings: bool = False
    """Whether `predict` is supported. For the kNN models, this depends on the training data."""
    optimizes_ratings: bool = False
    """Whether the model is fitted to rating error, so that `tune` minimizes RMSE by default."""
    has_similar_items: bool = True
    has_similar_users: bool = True
    explains_scores: bool = True
    lists_only_seen_items: bool = False
    needs_times: bool = False
    """Whether the events must have timestamps, for a half-life."""
    needs_sequences: bool = False
    """Whether the model reads the order of events, which must then have timestamps."""
    fits_on_partitions: bool = False
    """Whether `recfast.spark.fit` accepts the model."""

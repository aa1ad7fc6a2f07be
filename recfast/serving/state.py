"""What a model learns, in the one form that serving needs: score = query(user) . vector(item)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from recfast.data.features.item_features import ItemFeatures
from recfast.errors import InputError
from recfast.feedback.training_data import TrainingData
from recfast.feedback.weighting import Feedback, FeedbackWeighting
from recfast.kernels.linalg.matrices import Matrix
from recfast.kernels.search.item_vectors import ItemVectors, QueryVectors, is_unchanged
from recfast.kernels.search.retriever import ExactRetriever, Retriever
from recfast.runtime.validation import FLOAT32, FLOAT64, Array, is_all_true
from recfast.serving.queries import QueryBatch

type Shapes = dict[str, tuple[str, ...]]


class Queries(NamedTuple):
    """An encoded `QueryBatch`. A query is warm if the model can score it."""

    is_warm: Array
    vectors: QueryVectors
    """One row per warm query."""
    shifts: Array | None = None
    """A constant to add to all the scores of each warm query."""

    @classmethod
    def from_all_rows(cls, is_warm: Array, vectors: QueryVectors) -> Queries:
        """Keep the warm rows of `vectors`, which has a row for every query."""
        return cls(is_warm, vectors if is_all_true(is_warm) else vectors[np.flatnonzero(is_warm)])


class Contributions(NamedTuple):
    """The additive terms of one score."""

    items: Array
    """The indices of the history items that have a term in `values`."""
    values: Array
    exact: bool = True
    features: Mapping[str, float] = {}
    """The sum of `values` again, split by feature."""
    other: Mapping[str, float] = {}


class StateChanges(NamedTuple):
    """What one update changed. Users and items are ascending indices."""

    users: Array
    """Those with new events."""
    items: Array
    update_features: Callable[[ItemFeatures], ItemFeatures]
    """Applies the new and changed item rows, if there are any, to a feature table."""
    is_erasure: bool = False
    """Whether `users` have lost all their events."""
    stale_items: Array = np.empty(0, np.int32)
    """For an incremental model, the items whose parameters are to be recomputed."""


@dataclass(frozen=True, eq=False)
class ModelState:
    """The base of each model's immutable learned state. Users and items are int32 indices, with -1 for unknown.

    Its fields are what a saved model holds. The model's `Capabilities` say which optional methods may be called.
    """

    feedback: Feedback

    SHAPES: ClassVar[Shapes] = {}
    """The axes of each float matrix. Axes with one name, such as "users" or "items", have one length."""
    IS_PERSONALIZED: ClassVar[bool] = True
    STORED_QUERIES: ClassVar[tuple[str, ...]] = ()
    """Of "user" and "item", those whose queries can all be encoded in the time and memory of a copy of the state."""

    def __post_init__(self) -> None:
        sizes = {"users": len(self.data.users), "items": len(self.data.catalogue)}
        for name, axes in self.SHAPES.items():
            matrix = getattr(self, name)
            expected = tuple(sizes.setdefault(*axis) for axis in zip(axes, matrix.shape, strict=False))
            if len(axes) != len(matrix.shape) or matrix.shape != expected or matrix.dtype not in (FLOAT32, FLOAT64):
                raise InputError(f"{name} must be floats of shape {axes}, not {matrix.dtype} of shape {matrix.shape}")

    @property
    def data(self) -> TrainingData:
        """The data of `feedback`."""
        return self.feedback.data

    @property
    def weighting(self) -> FeedbackWeighting:
        """The weighting of `feedback`."""
        return self.feedback.weighting

    @property
    def feature_vectors(self) -> Matrix | None:
        """The L2-normalized item features, if the scores come from those."""
        return None

    @property
    def is_new_item(self) -> Array:
        """Whether each item can take a slot that is reserved for new items."""
        return ~self.data.is_trained

    @cached_property
    def retriever(self) -> Retriever:
        """The index over the item vectors."""
        return ExactRetriever(self.build_item_vectors())

    def build_item_vectors(self) -> ItemVectors:
        """Return the item side of the score."""
        raise NotImplementedError

    def reuse_indexes(self, previous: Self) -> None:
        """Take the indexes of the `previous` state that are still valid. Call it before this state is published."""
        retriever = vars(previous).get("retriever")
        if retriever is not None and is_unchanged(retriever.items, self.build_item_vectors()):
            vars(self)["retriever"] = retriever

    def encode_queries(self, batch: QueryBatch, threads: int | None) -> Queries:
        """Return the query side of the score, for each query in `batch`."""
        raise NotImplementedError

    def predict(self, users: Array, items: Array, threads: int | None) -> tuple[Array, Array]:
        """Return the predicted rating of each pair, and whether the pair is warm; if not, the rating is a fallback."""
        raise NotImplementedError

    def build_similarity_state(self, threads: int | None) -> ModelState:
        """Return the state under which the list for an item query is that item's similar items."""
        return self

    def compute_user_vectors(self, threads: int | None) -> Matrix:
        """Return one row per user, whose cosines are the user-user similarities."""
        return self.weighting.compute_weights(self.data.user_items)

    def explain(self, user: int, item: int, threads: int | None) -> Contributions:
        """Return the terms of the score of a warm `user` and a scoreable `item`."""
        raise NotImplementedError

    def select_users(self, data: TrainingData, users: Array) -> Self:
        """Return the state of only `users`, which are ascending. `data` is the result of the same selection."""
        fields: dict[str, Any] = {}
        for name, axes in self.SHAPES.items():
            if axes[0] == "users":
                rows = getattr(self, name)[users]
                fields[name] = rows.take_columns(users) if axes[1:] == ("users",) else rows
        return replace(self, feedback=Feedback(data, self.weighting), **fields)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle only the fields: cached layouts are specific to one machine's SIMD level."""
        return {name: value for name, value in vars(self).items() if name in self.__dataclass_fields__}

"""Everything that a fit produces, and the serving objects that are built from it on first use."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from recfast.data.features.item_features import ItemFeatures
from recfast.data.ids import Ids
from recfast.errors import InputError
from recfast.feedback.training_data import TrainingData
from recfast.runtime.validation import FLOAT64, Array
from recfast.serving.pipeline import RecommendationPipeline
from recfast.serving.similar_users import UserIndex
from recfast.serving.state import ModelState


@dataclass(frozen=True, eq=False)
class FittedModel[State: ModelState]:
    """The saved part of a fitted model. It is immutable, so any number of threads may share it."""

    state: State
    items: ItemFeatures | None
    """Titles, groups and, for diversity, features."""
    popularity: Array
    """The scores of fallback lists."""
    columns: dict[str, str] = field(default_factory=dict)
    """The column of each role, if the training events came from a frame or a file."""
    removed_items: Ids | None = None
    """The items that no list may contain. The catalogue need not have them yet."""
    batch_digests: tuple[tuple[int, str], ...] = ()
    """The size and digest of each file or batch that the command line has added."""
    na_values: dict[str, list[str]] = field(default_factory=dict)
    """The missing-value markers that the training events were read with, by role."""

    def __post_init__(self) -> None:
        if self.popularity.shape != (len(self.data.catalogue),) or self.popularity.dtype != FLOAT64:
            raise InputError("popularity must hold one float64 per item")
        if not all(isinstance(name, str) for name in self.columns.values()):
            raise InputError("columns must map roles to column names")

    @property
    def data(self) -> TrainingData:
        """The training data of `state`."""
        return self.state.feedback.data

    @property
    def listable_items(self) -> Ids:
        """The catalogue without the removed items."""
        catalogue = self.data.catalogue
        return catalogue if self._is_listable is None else Ids(catalogue.take(np.flatnonzero(self._is_listable)))

    @cached_property
    def pipeline(self) -> RecommendationPipeline:
        """The pipeline for users and histories."""
        return RecommendationPipeline(self.state, self.items, self.popularity, self._is_listable)

    def get_item_pipeline(self, build_state: Callable[[State], ModelState]) -> RecommendationPipeline:
        """Return the pipeline for similar items. The first call builds its state with `build_state`."""
        if (pipeline := vars(self).get("_item_pipeline")) is None:
            state, pipeline = build_state(self.state), self.pipeline
            if state is not self.state:
                pipeline = RecommendationPipeline(state, self.items, self.popularity, self._is_listable)
            vars(self)["_item_pipeline"] = pipeline
        return pipeline

    def get_user_index(self, threads: int | None) -> UserIndex:
        """Return the index for similar users. The first call builds it on `threads` threads."""
        if (index := vars(self).get("_user_index")) is None:
            index = UserIndex(self.data.users, self.state.compute_user_vectors(threads), threads)
            vars(self)["_user_index"] = index
        return index

    @cached_property
    def _is_listable(self) -> Array | None:
        return ~self.data.catalogue.mask("removed items", self.removed_items) if self.removed_items else None

    def __reduce__(self) -> tuple[Any, ...]:
        return FittedModel, tuple(getattr(self, name) for name in self.__dataclass_fields__)

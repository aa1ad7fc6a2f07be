"""The base class of all models: shared hyperparameters, and atomic fitting, updating and saving."""

import copy
import functools
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from recfast import __version__
from recfast.data.features.item_features import ItemFeatures
from recfast.data.ids import Ids, IdsLike
from recfast.data.interactions import Interactions, check_interactions
from recfast.errors import InputError, InputTypeError
from recfast.feedback.partitions import Partitions
from recfast.feedback.time_decay import HalfLife, build_missing_times_error, check_half_life
from recfast.feedback.training_data import TrainingData
from recfast.feedback.updates import add_events, clear_users, select_users
from recfast.feedback.weighting import Amounts, Feedback, FeedbackWeighting
from recfast.models.capabilities import Capabilities
from recfast.models.catalogue import build_catalogue, check_features, check_update_ids
from recfast.models.requests import Repeats, RequestMethods, get_fitted_model
from recfast.models.writer_locks import get_writer_lock
from recfast.persistence.codec import Encoder
from recfast.persistence.container import write_container
from recfast.runtime.atomic_file import PathLike
from recfast.runtime.validation import Array, check_choice, check_number, check_threads
from recfast.serving.fitted_model import FittedModel
from recfast.serving.state import ModelState, StateChanges


class Model[State: ModelState](RequestMethods[State]):
    """The base class of every model. A subclass validates its hyperparameters and implements `_fit_state`.

    Args:
        min_rating: The lowest positive rating; by default the training mean, clipped to between 50% and 70% of the
            rating scale. Items with a lower rating are not positive interactions, but still count as seen.
        half_life: The age at which an event's weight is halved: a duration such as "14d" or a `timedelta`, or a
            number in the unit of numeric timestamps. By default, there is no time decay.
        amounts: How a pair's amount or count, a, becomes a weight: "damped" is 2a / (1 + a), "ignored" is 1 and
            "raw" is a. With event types, only an amount above the largest type weight is damped.
        repeats: Whether a user's seen items are excluded from their list ("exclude") or not ("allow").
        threads: The number of threads; by default, one per core that is available to the process.
    """

    CAPABILITIES: ClassVar[Capabilities] = Capabilities()

    def __init__(
        self,
        *,
        min_rating: float | None,
        half_life: HalfLife,
        repeats: Repeats,
        threads: int | None,
        amounts: Amounts = "damped",
    ) -> None:
        self.min_rating = None if min_rating is None else check_number("min_rating", min_rating)
        self.half_life = check_half_life(half_life)
        self.amounts = check_choice("amounts", amounts, ("damped", "ignored", "raw"))
        self.repeats = check_choice("repeats", repeats, ("exclude", "allow"))
        self.threads = check_threads(threads)
        self._fitted = None

    def fit(self, train: Interactions, *, items: ItemFeatures | None = None) -> Self:
        """Fit the model to `train`, replacing any earlier fit. On failure, the model is unchanged.

        Args:
            train: The training events.
            items: The item table, which supplies titles, groups for `max_per` and features for `diversity`. Its ids
                are added to the catalogue. By default, the features that the model scores by, if any.
        """
        return self._fit(train, items, self._fit_state)

    def update(self, events: Interactions, items: ItemFeatures | Any = None) -> Self:
        """Add `events`, which may have new users and items. Only an occasional update costs as much as a fit.

        Requests in progress finish on the earlier state, and concurrent writers are serialized. On failure, the model
        is unchanged.

        Args:
            events: The new events.
            items: The rows of new or changed items, as for `update_items`.
        """
        check_interactions("events", events)
        replace_fitted_model(self, lambda fitted: self._apply_update(fitted, events, items, ItemFeatures.with_rows))
        return self

    def add_items(self, items: ItemFeatures | Any) -> Self:
        """Append `items` to the catalogue. A model that scores by features can rank them immediately.

        An item that has events but no features keeps its index. An item that already has features raises `InputError`.

        Args:
            items: A frame with the columns that the features were built from, or `ItemFeatures` with the same feature
                columns. If the model has several tables, pass a list; each table uses the first compatible element.
        """
        replace_fitted_model(self, lambda fitted: self._apply_update(fitted, None, items, ItemFeatures.extended))
        return self

    def update_items(self, rows: ItemFeatures | Any) -> Self:
        """Replace the features, groups and titles of the items in `rows`, and add those that are new.

        `rows` takes the same forms as the argument of `add_items`.
        """
        replace_fitted_model(self, lambda fitted: self._apply_update(fitted, None, rows, ItemFeatures.with_rows))
        return self

    def remove_items(self, ids: IdsLike) -> Self:
        """Exclude the items `ids` from all lists until the next `fit`, even if later updates include them.

        They stay in `catalogue`, and their events still affect the scores of their users.
        """
        removed = Ids.without_repeats("ids", ids)

        def add_removed_items(fitted: FittedModel[State]) -> FittedModel[State]:
            fitted.data.catalogue.find("ids", removed)  # raises for ids of the other type
            previous = fitted.removed_items
            return replace(fitted, removed_items=previous.union("ids", removed, exact=True) if previous else removed)

        replace_fitted_model(self, add_removed_items)
        return self

    def remove_users(self, ids: IdsLike) -> Self:
        """Erase the users `ids`: their ids, histories and factors. Unknown ids are ignored.

        Parameters that many users share may keep some of their influence until the next `fit`.
        """
        removed = Ids.without_repeats("ids", ids)
        replace_fitted_model(self, lambda fitted: self._erase_users(fitted, removed))
        return self

    def save(self, path: PathLike) -> None:
        """Write the fitted model atomically to the file `path`, for `recfast.load`."""
        encoder = Encoder()
        roots = {"state": encoder.encode(self._require_fitted()), "model": encoder.encode(self)}
        write_container(path, {"written_by": __version__, **roots, "objects": encoder.objects}, encoder.arrays)

    @property
    def capabilities(self) -> Capabilities:
        """The operations that this model supports, and the data that it requires."""
        return self.CAPABILITIES if self.half_life is None else self.CAPABILITIES._replace(needs_times=True)

    @property
    def users(self) -> Ids:
        """The user ids of the training data."""
        return self._require_fitted().data.users

    @property
    def catalogue(self) -> Ids:
        """The ids of all known items, in tie-breaking order."""
        return self._require_fitted().data.catalogue

    @property
    def items(self) -> ItemFeatures | None:
        """The table of titles, groups and features that the model was fitted with."""
        return self._require_fitted().items

    @property
    def columns(self) -> dict[str, str]:
        """The column name of each role in the training data, if it came from a frame or a file."""
        return dict(self._require_fitted().columns)

    @property
    def na_values(self) -> dict[str, list[str]]:
        """The `na_values` that the training data was read with, by role; empty for the defaults."""
        return copy.deepcopy(self._require_fitted().na_values)

    @property
    def event_weights(self) -> dict[str, float]:
        """The weight of each event type of the training data and of the updates; empty without event types."""
        return dict(self._require_fitted().data.event_weights)

    @property
    def settings(self) -> dict[str, Any]:
        """The hyperparameters, as constructor arguments by name."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def with_settings(self, **changes: Any) -> Self:
        """Return an unfitted copy of this model, with the hyperparameters in `changes` replaced."""
        return type(self)(**self.settings | changes)

    def __repr__(self) -> str:
        parameters = inspect.signature(type(self)).parameters.values()
        changed_names = (p.name for p in parameters if getattr(self, p.name, p.default) != p.default)
        arguments = ", ".join(f"{name}={getattr(self, name)!r}" for name in changed_names)
        return f"{type(self).__name__}({arguments})"

    # Subclass hooks. Only `_fit_state` is required.

    def _fit_state(self, feedback: Feedback) -> State:
        """Return the state that is learned from `feedback`."""
        raise NotImplementedError

    def _update_state(self, state: State, feedback: Feedback, changes: StateChanges) -> State:
        """Return `state` after `changes`. The default is a refit, which suits models that only compute counts."""
        return self._fit_state(feedback)

    def _fit_partitioned_state(self, feedback: Feedback, partitions: Partitions, popularity: Array) -> State:
        """Return the state for `partitions` of `Feedback`. `feedback` has their totals, and no users."""
        raise NotImplementedError

    def _get_feature_tables(self) -> list[ItemFeatures]:
        """Return the features that the model scores by."""
        return []

    def _sync_params(self, state: State) -> None:
        """Copy from `state` the hyperparameters that an update can extend, such as the features."""

    def _fit(self, train: Interactions, items: ItemFeatures | None, fit_state: Callable[[Feedback], State]) -> Self:
        with get_writer_lock(self):
            tables = self._get_feature_tables() + ([] if items is None else [check_features("items", items)])
            check_interactions("train", train)
            if tables:
                train = train.with_catalogue(build_catalogue(tables, train.catalogue, len(train) > 0))
            capabilities = self.capabilities
            if capabilities.needs_times and train.times is None:
                raise build_missing_times_error("the training data has none")
            data = TrainingData.from_interactions(train, self.threads, keeps_sequences=capabilities.needs_sequences)
            feedback = _apply_weighting(self, data)
            table = next(iter(tables), None) if items is None else items
            popularity = feedback.compute_popularity(self.threads)
            state = fit_state(feedback)
            self._fitted = FittedModel(state, table, popularity, dict(train.columns), na_values=train.na_values)
        return self

    def _apply_update(
        self,
        fitted: FittedModel[State],
        events: Interactions | None,
        item_rows: Any,
        apply_rows: Callable[[ItemFeatures, Any], ItemFeatures],
    ) -> FittedModel[State]:
        row_sets = list(item_rows) if isinstance(item_rows, list | tuple) else [] if item_rows is None else [item_rows]

        @functools.cache
        def update_features(table: ItemFeatures) -> ItemFeatures:
            errors = []
            for rows in row_sets:
                try:
                    return apply_rows(table, rows)
                except (InputError, InputTypeError) as error:
                    errors.append(error)
            if errors:
                raise errors[0]
            return table

        data, table = fitted.data, fitted.items
        if row_sets or events is None:
            table = check_features("items", item_rows) if table is None else update_features(table)
            if data.global_statistics and events is None and (data.catalogue.find("items", table.ids) >= 0).all():
                return replace(fitted, items=table)
        data.require_events("an update")
        if table is not None and row_sets:
            for features in (table, *map(update_features, self._get_feature_tables())):
                data = data.with_items(features.ids)
        users = items = np.empty(0, np.int32)
        if events is not None and len(events):
            check_update_ids(events.catalogue, data.catalogue)
            data, users, items = add_events(data, events, self.capabilities.needs_times, self.threads)
        return replace(self._apply_changes(fitted, data, StateChanges(users, items, update_features)), items=table)

    def _erase_users(self, fitted: FittedModel[State], ids: Ids) -> FittedModel[State]:
        is_erased = fitted.data.users.mask("ids", ids)
        if not is_erased.any():
            return fitted
        erased, kept = (np.flatnonzero(mask).astype(np.int32) for mask in (is_erased, ~is_erased))
        items = np.unique(fitted.data.matrix[erased].indices)
        changes = StateChanges(erased, items, lambda table: table, is_erasure=True)
        fitted = self._apply_changes(fitted, clear_users(fitted.data, is_erased, self.threads), changes)
        return replace(fitted, state=fitted.state.select_users(select_users(fitted.data, kept), kept))

    def _apply_changes(
        self, fitted: FittedModel[State], data: TrainingData, changes: StateChanges
    ) -> FittedModel[State]:
        state = update_state(self, fitted.state, data, changes)
        return replace(fitted, state=state, popularity=state.feedback.compute_popularity(self.threads))


# Access to a model's internals, for ensembles and dependent packages.


def fit_state[State: ModelState](model: Model[State], data: TrainingData) -> State:
    """Return the state that `model` learns from `data`. `model` is unchanged."""
    return model._fit_state(_apply_weighting(model, data))


def update_state[State: ModelState](
    model: Model[State], state: State, data: TrainingData, changes: StateChanges
) -> State:
    """Return `state` of `model` after `changes`, which gave `data`. Without changed users, reuse its weighting."""
    has_new_scale = state.data.event_weights != data.event_weights
    has_new_scale |= state.data.user_items.is_rated != data.user_items.is_rated
    feedback = _apply_weighting(model, data) if len(changes.users) or has_new_scale else Feedback(data, state.weighting)
    updated = model._update_state(state, feedback, changes)
    updated.reuse_indexes(state)
    return updated


def fit_partitioned_state[State: ModelState](
    model: Model[State], feedback: Feedback, partitions: Partitions, popularity: Array
) -> State:
    """Return the state that `model` learns from `partitions`. `model` is unchanged."""
    return model._fit_partitioned_state(feedback, partitions, popularity)


def get_feature_tables(model: Model[Any]) -> list[ItemFeatures]:
    """Return the features that `model` scores by."""
    return model._get_feature_tables()


def with_synced_params[State: ModelState](model: Model[State], state: State) -> Model[State]:
    """Return a copy of `model` whose hyperparameters match `state`."""
    synced = copy.copy(model)
    synced._sync_params(state)
    return synced


def set_fitted_model[State: ModelState](model: Model[State], fitted: FittedModel[State]) -> None:
    """Set the `FittedModel` of `model` to `fitted` atomically, so that Ctrl-C cannot leave it inconsistent."""
    vars(model).update(vars(with_synced_params(model, fitted.state)), _fitted=fitted)


def replace_fitted_model(model: Model[Any], transform: Callable[[FittedModel[Any]], FittedModel[Any]]) -> None:
    """Replace the `FittedModel` of `model` by `transform` of it, under the model's writer lock."""
    with get_writer_lock(model):
        set_fitted_model(model, transform(get_fitted_model(model)))


def _apply_weighting(model: Model[Any], data: TrainingData) -> Feedback:
    return Feedback(data, FeedbackWeighting.from_data(data, model.min_rating, model.half_life, model.amounts))

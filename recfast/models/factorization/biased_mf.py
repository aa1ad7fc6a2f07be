"""Biased matrix factorization for rating prediction."""

from dataclasses import replace
from functools import partial
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from recfast.data.features.item_features import ItemFeatures
from recfast.data.interactions import Interactions, check_interactions
from recfast.errors import InputError, Parameter
from recfast.feedback.time_decay import HalfLife
from recfast.feedback.training_data import TrainingData
from recfast.feedback.weighting import Feedback
from recfast.kernels.linalg.matrices import CSRMatrix, as_read_only
from recfast.kernels.random import LCG
from recfast.kernels.training.sgd import Factors
from recfast.models.capabilities import Capabilities
from recfast.models.factorization.biased_mf_solvers import FullBatchSolver, Loss, SGDSolver
from recfast.models.factorization.biased_mf_state import BiasedMFState
from recfast.models.factorization.implicit_factors import MAX_FACTORS
from recfast.models.incremental import IncrementalModel
from recfast.models.requests import Repeats
from recfast.models.training import EarlyStopping, run_epochs
from recfast.runtime.resources import require_memory
from recfast.runtime.validation import (
    Array,
    as_numbers,
    check_choice,
    check_dtype,
    check_finite,
    check_integer,
    check_number,
)
from recfast.serving.state import StateChanges


class BiasedMF(IncrementalModel[BiasedMFState]):
    """Biased matrix factorization: rating = mean + user bias + item bias + user factors . item factors.

    It is fitted to the observed ratings only, using the last of each pair, and scores the items that have a rating.

    Args:
        factors: The dimension of the user and item vectors. With 0, only the biases are fitted.
        epochs: The number of passes over the ratings.
        learning_rate: The step size; the default depends on `solver` and the ratings.
        regularization: The coefficient of the L2 penalty; the default depends on `solver`.
        solver: "sgd" uses standardized ratings and a decaying learning rate, so its hyperparameters are independent of
            the rating scale. "full_batch" is gradient descent on the raw ratings, for small problems and teaching.
        patience: With a validation set, the number of epochs without a lower validation error before training stops.
        clip: Whether `predict` clips to the range of the training ratings. Ranking scores are never clipped.
        seed: The random seed of the initial factors and the order of the ratings.
        dtype: float32 or float64.
        min_rating, half_life, repeats, threads: See `Model`. Here `min_rating` affects only the fallback list.
            With a half-life, each user is refitted after training, with time-decayed weights.
    """

    CAPABILITIES: ClassVar[Capabilities] = Capabilities(predicts_ratings=True, optimizes_ratings=True)

    def __init__(
        self,
        factors: int = 64,
        epochs: int = 20,
        *,
        learning_rate: float | None = None,
        regularization: float | None = None,
        solver: Literal["sgd", "full_batch"] = "sgd",
        patience: int = 3,
        clip: bool = True,
        seed: int = 0,
        min_rating: float | None = None,
        half_life: HalfLife = None,
        repeats: Repeats = "exclude",
        dtype: DTypeLike = np.float32,
        threads: int | None = None,
    ) -> None:
        super().__init__(min_rating=min_rating, half_life=half_life, repeats=repeats, threads=threads)
        self.factors = check_integer("factors", factors, 0, MAX_FACTORS)
        self.epochs = check_integer("epochs", epochs, 1)
        self.learning_rate = None if learning_rate is None else check_number("learning_rate", learning_rate, above=0)
        self.regularization = (
            None if regularization is None else check_number("regularization", regularization, at_least=0)
        )
        self.solver = check_choice("solver", solver, ("sgd", "full_batch"))
        self.patience = check_integer("patience", patience, 1)
        self.clip = bool(clip)
        self.seed = check_integer("seed", seed)
        self.dtype = check_dtype(dtype)

    def fit(
        self,
        train: Interactions,
        valid: Interactions | None = None,
        *,
        items: ItemFeatures | None = None,
        initial_factors: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> Self:
        """Fit the model to the ratings in `train`. On failure, the model is unchanged.

        Args:
            train: The training ratings.
            valid: Validation ratings for early stopping, evaluated after each epoch. The best epoch is kept.
            items: See `Model.fit`.
            initial_factors: The initial user and item factors, in the order of `train.users` and `train.catalogue`.
                Biases start at zero.
        """
        return self._fit(train, items, partial(self._fit_state, valid=valid, initial_factors=initial_factors))

    def _fit_state(
        self,
        feedback: Feedback,
        valid: Interactions | None = None,
        initial_factors: tuple[ArrayLike, ArrayLike] | None = None,
        last_epoch: int | None = None,
    ) -> BiasedMFState:
        mean = feedback.data.require_ratings("BiasedMF")
        validation_pairs = None if valid is None else _select_validation_pairs(feedback.data, valid)
        n_users, n_items = feedback.data.matrix.shape
        n_bytes = 3 * (n_users + n_items) * self.factors * self.dtype.itemsize
        description = f"factors={self.factors} for {n_users:,} users and {n_items:,} items"
        require_memory(n_bytes, description, t"reduce {Parameter('factors')}")
        checked_factors = None
        if initial_factors is not None:
            checked_factors = self._check_initial_factors(feedback.data, initial_factors)
        solver_class = SGDSolver if self.solver == "sgd" else FullBatchSolver
        solver = solver_class(
            feedback.data.rated_data,
            checked_factors,
            self.epochs,
            self.factors,
            self.dtype,
            self.learning_rate,
            self.regularization,
            LCG(self.seed, threads=self.threads),
            self.threads,
        )

        def build_state(factors: Factors) -> BiasedMFState:
            vectors = np.column_stack([factors.items, factors.item_bias])
            return BiasedMFState(
                feedback,
                factors.users,
                factors.user_bias,
                vectors,
                mean,
                solver.rating_std,
                solver.rating_range,
                self.clip,
            )

        early_stopping = EarlyStopping[BiasedMFState](self.patience)

        def train_epoch(epoch: int) -> Loss:
            loss = solver.train_epoch(epoch)
            if validation_pairs is None:
                return loss
            users, items, ratings = validation_pairs
            state = build_state(solver.copy_factors())
            error = float(np.mean((state.predict(users, items, self.threads)[0] - ratings) ** 2))
            early_stopping.record_error(epoch, error, state)
            return loss._replace(validation_mse=error)

        epochs = range(solver.FIRST_EPOCH, self.epochs + 1)
        losses = run_epochs(train_epoch, epochs, lambda epoch: epoch == last_epoch or early_stopping.should_stop(epoch))
        state = replace(early_stopping.best_state or build_state(solver.copy_factors()), losses=tuple(losses))
        if self.half_life is not None:
            state.refit_users(np.arange(len(feedback.data.users)), feedback.data.user_items, self.threads)
        return state

    def _refit_state(self, state: BiasedMFState, feedback: Feedback) -> BiasedMFState:
        """Stop at the epoch that the first fit kept, which a validation set may have chosen."""
        losses = [Loss(*loss) for loss in reversed(state.losses)]
        return self._fit_state(feedback, last_epoch=min(losses, key=lambda loss: loss.validation_mse or 0).epoch)

    def _get_fitted_data(self, data: TrainingData) -> TrainingData:
        return data.rated_data

    def _get_training_rows(self, feedback: Feedback, users: Array) -> CSRMatrix:
        return feedback.data.user_items[users].drop_unrated().matrix

    def _refresh_state(self, state: BiasedMFState, feedback: Feedback, changes: StateChanges) -> BiasedMFState:
        return state.apply_changes(feedback, changes, self.threads)

    @property
    def capabilities(self) -> Capabilities:
        """The supported operations and required data. With `factors=0`, there are no similar items or users."""
        return super().capabilities._replace(has_similar_items=self.factors > 0, has_similar_users=self.factors > 0)

    @property
    def loss_history(self) -> list[Loss]:
        """The loss of each completed epoch. The full-batch solver adds epoch 0, for its initial parameters."""
        return [Loss(*loss) for loss in self._require_fitted().state.losses]

    @property
    def mean(self) -> float:
        """The mean training rating."""
        return self._require_fitted().state.mean

    @property
    def user_factors(self) -> Array:
        """The user factors: a read-only matrix with one row per id in `users`."""
        return as_read_only(self._require_fitted().state.user_factors)

    @property
    def item_factors(self) -> Array:
        """The item factors: a read-only matrix with one row per id in `catalogue`."""
        return as_read_only(self._require_fitted().state.item_factors)

    @property
    def user_bias(self) -> Array:
        """The user biases: a read-only array with one value per id in `users`."""
        return as_read_only(self._require_fitted().state.user_bias)

    @property
    def item_bias(self) -> Array:
        """The item biases: a read-only array with one value per id in `catalogue`."""
        return as_read_only(self._require_fitted().state.vectors[:, -1])

    def _check_initial_factors(self, data: TrainingData, factors: tuple[ArrayLike, ArrayLike]) -> tuple[Array, Array]:
        arrays = [as_numbers("initial_factors", array) for array in (factors if np.iterable(factors) else [factors])]
        expected_shapes = [(size, self.factors) for size in data.matrix.shape]
        if (shapes := [array.shape for array in arrays]) != expected_shapes:
            raise InputError(f"initial_factors must have the shapes {expected_shapes}, not {shapes}")
        for array in arrays:
            check_finite("initial_factors", array)
        return arrays[0], arrays[1]


def _select_validation_pairs(data: TrainingData, valid: Interactions) -> tuple[Array, Array, Array]:
    ratings = check_interactions("valid", valid).ratings
    if ratings is None or np.isnan(ratings).all():
        raise InputError("valid needs ratings, and has none")
    users, items = data.find_indices("valid", valid)
    is_unseen = ~data.rated_data.matrix.contains(users, items) & ~np.isnan(ratings)
    if not is_unseen.any():
        raise InputError("every pair of valid is also in train, so it cannot show overfitting: hold out other pairs")
    return users[is_unseen], items[is_unseen], ratings[is_unseen]

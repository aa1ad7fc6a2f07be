"""EASE: a dense item-item matrix in closed form (Steck, 2019)."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from recfast.errors import Alternative, InputError, Parameter
from recfast.feedback.partitions import Partitions, count_item_positives, iter_product_blocks
from recfast.feedback.time_decay import HalfLife
from recfast.feedback.weighting import Amounts, Feedback
from recfast.kernels.linalg.conversion import as_sparse
from recfast.kernels.linalg.matrices import CSRMatrix, stack_rows, to_dense
from recfast.kernels.linalg.profiles import sum_weighted_rows
from recfast.kernels.linalg.tiles import invert_in_place
from recfast.kernels.search.item_vectors import DenseColumns, ItemVectors, Postings, ScoreSum, StackedQueries
from recfast.kernels.search.neighbors import compute_dot_products
from recfast.models.capabilities import Capabilities
from recfast.models.incremental import IncrementalModel, IncrementalState
from recfast.models.requests import Repeats
from recfast.runtime.parallel import run_chunks
from recfast.runtime.resources import require_memory
from recfast.runtime.validation import FLOAT32, Array, check_ascending, check_number
from recfast.serving.queries import QueryBatch
from recfast.serving.state import Contributions, Queries, Shapes, StateChanges

MIN_ITEMS_PER_USER_FOR_DUAL = 5  # at this ratio or above, the users x users Gram matrix is inverted instead
WEIGHTS_PER_NEW_ITEM = 500
NEW_ITEMS_PER_BATCH = 256


@dataclass(frozen=True, eq=False)
class EASEState(IncrementalState):
    """The dense matrix of weights between the trained items."""

    weights: Array
    trained_items: Array
    """The ascending item index of each row and column: the items that have a positive interaction."""
    scoreable: Array
    """1 for each item that had an event, or else 0. An item without a positive interaction scores zero."""
    overlay: CSRMatrix | None = None
    """Items x items: the largest weights from and to the items whose first positive interaction followed the fit."""

    SHAPES: ClassVar[Shapes] = {"weights": ("trained", "trained"), "scoreable": ("items",)}
    STORED_QUERIES: ClassVar[tuple[str, ...]] = ("user", "item")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ascending("trained", self.trained_items, len(self.data.catalogue), len(self.weights))
        if self.overlay is not None and self.overlay.shape != (len(self.scoreable),) * 2:
            raise InputError(f"overlay must have one row and one column per item, not the shape {self.overlay.shape}")

    def build_item_vectors(self) -> ItemVectors:
        """Return each item's column of `weights`, plus that of any `overlay`."""
        columns = DenseColumns(self.weights, self.trained_items, len(self.scoreable))
        vectors = columns if self.overlay is None else ScoreSum(columns, Postings(self.overlay))
        return ItemVectors(vectors, self.scoreable > 0)

    def has_parameters(self, items: Array) -> Array:
        """Return whether each of `items` has a row of weights."""
        is_trained = np.isin(items, self.trained_items)
        return is_trained if self.overlay is None else is_trained | (self.overlay.count_row_entries()[items] > 0)

    def encode_queries(self, batch: QueryBatch, threads: int | None) -> Queries:
        """Return each history's weights for the trained items and, if there is an overlay, for all items."""
        weights = self.weighting.compute_weights(batch.get_user_items())
        trained_weights = weights.take_columns(self.trained_items)
        if self.overlay is None:
            return Queries.from_all_rows(trained_weights.count_row_entries() > 0, trained_weights)
        is_warm = trained_weights.count_row_entries() + weights.count_product_terms(self.overlay) > 0
        return Queries.from_all_rows(is_warm, StackedQueries((trained_weights, weights)))

    def explain(self, user: int, item: int, threads: int | None) -> Contributions:
        """Return each history item's weight in the history, times its item-item weight to `item`."""
        history = self.feedback.compute_user_weights(user)
        is_trained, weights = np.isin(history.indices, self.trained_items), np.zeros(history.size, np.float32)
        rows = self.trained_items.searchsorted(history.indices[is_trained])
        weights[is_trained] = self.weights[rows[:, np.newaxis], np.flatnonzero(self.trained_items == item)].sum(axis=1)
        if self.overlay is not None:
            weights += self.overlay.gather_column(history.indices, item)
        return Contributions(history.indices, history.data * weights)


class EASE(IncrementalModel[EASEState]):
    """Embarrassingly shallow autoencoder (Steck, 2019): the ridge regression of each item on all the others.

    It scores the items that have events. It requires 4 bytes x items^2 of memory, which is 1.6 GB for 20,000 items, and
    O(items^3) time.

    Args:
        regularization: The coefficient of the L2 penalty. With event types, it is multiplied by the largest type
            weight.
        min_rating, half_life, amounts, repeats, threads: See `Model`.
    """

    CAPABILITIES: ClassVar[Capabilities] = Capabilities(fits_on_partitions=True)

    def __init__(
        self,
        regularization: float = 300.0,
        *,
        min_rating: float | None = None,
        half_life: HalfLife = None,
        amounts: Amounts = "damped",
        repeats: Repeats = "exclude",
        threads: int | None = None,
    ) -> None:
        super().__init__(min_rating=min_rating, half_life=half_life, amounts=amounts, repeats=repeats, threads=threads)
        self.regularization = check_number("regularization", regularization, above=0)

    def _fit_state(self, feedback: Feedback) -> EASEState:
        positives = feedback.compute_positives()
        trained_items = self._select_trained_items(positives.count_column_entries())
        positives = positives.take_columns(trained_items)
        active_users = np.flatnonzero(positives.count_row_entries())
        inverse = self._compute_scaled_inverse(positives[active_users], self._get_penalty(feedback))
        return self._build_state(feedback, inverse, trained_items)

    def _fit_partitioned_state(self, feedback: Feedback, partitions: Partitions, popularity: Array) -> EASEState:
        trained_items = self._select_trained_items(count_item_positives(partitions))

        def build_operands(partition: Feedback) -> tuple[CSRMatrix, CSRMatrix]:
            positives = partition.compute_positives().take_columns(trained_items)
            return positives.transpose(), positives

        gram = np.empty((len(trained_items),) * 2, np.float32)
        for rows, block in iter_product_blocks(partitions.map(build_operands), len(trained_items)):
            gram[rows] = block
        return self._build_state(feedback, self._invert_regularized(gram, self._get_penalty(feedback)), trained_items)

    def _get_penalty(self, feedback: Feedback) -> float:
        return self.regularization * (feedback.weighting.max_type_weight or 1)

    @staticmethod
    def _select_trained_items(n_positives: Array) -> Array:
        trained_items = np.flatnonzero(n_positives).astype(np.int32)
        hint = t"use {Alternative('model', 'GraphFilter')} or {Alternative('model', 'ALS')} instead"
        require_memory(4 * len(trained_items) ** 2, f"EASE on {len(trained_items):,} items", hint)
        return trained_items

    def _build_state(self, feedback: Feedback, weights: Array, trained_items: Array) -> EASEState:
        scales = -1 / weights.diagonal()

        def scale_rows(rows: slice) -> None:
            weights[rows] *= scales

        run_chunks(scale_rows, len(weights), len(weights) / 4, self.threads)
        np.fill_diagonal(weights, 0)
        return EASEState(feedback, weights, trained_items, feedback.data.is_trained.astype(np.float32))

    def _compute_scaled_inverse(self, positives: CSRMatrix, penalty: float) -> Array:
        """Return a scalar multiple of P = (X'X + penalty I)^-1, from which weights[i, j] = -P[i, j] / P[j, j]."""
        by_item = positives.transpose(self.threads)
        if len(positives) * MIN_ITEMS_PER_USER_FOR_DUAL > len(by_item):
            return self._invert_gram(by_item, positives, penalty)
        # With few users, invert their Gram matrix instead: P is a multiple of X' (XX' + penalty I)^-1 X - I.
        product = to_dense(
            sum_weighted_rows(by_item, self._invert_gram(positives, by_item, penalty), False, self.threads)[0]
        )
        inverse = to_dense(sum_weighted_rows(by_item, np.ascontiguousarray(product.T), False, self.threads)[0])
        np.fill_diagonal(inverse, np.minimum(inverse.diagonal() - 1, -np.finfo(np.float32).eps))
        return inverse

    def _invert_gram(self, rows: CSRMatrix, transposed: CSRMatrix, penalty: float) -> Array:
        return self._invert_regularized(compute_dot_products(rows, transposed, self.threads), penalty)

    def _invert_regularized(self, gram: Array, penalty: float) -> Array:
        np.fill_diagonal(gram, gram.diagonal() + penalty)
        if not invert_in_place(gram, self.threads):
            raise InputError(
                f"regularization={self.regularization:g} is too small to invert the Gram matrix",
                value=self.regularization,
                hint=t"use a higher {Parameter('regularization')}",
            )
        return gram

    def _refresh_state(self, state: EASEState, feedback: Feedback, changes: StateChanges) -> EASEState:
        """Return `state` with the new histories, and overlay weights for the stale items that the fit did not have."""
        n_items = len(feedback.data.catalogue)
        overlay = None if state.overlay is None else state.overlay.with_shape(n_items, n_items)
        if len(new_items := np.setdiff1d(changes.stale_items, state.trained_items)) and len(state.trained_items):
            weights = self._compute_new_weights(state, feedback.compute_positives(), new_items)
            if overlay is not None:
                is_kept = ~np.isin(overlay.indices, new_items) & ~np.isin(overlay.compute_row_indices(), new_items)
                weights = weights + overlay.filter_entries(is_kept).to_scipy()
            overlay = as_sparse("the overlay", weights, FLOAT32)
        return replace(state, feedback=feedback, scoreable=feedback.data.is_trained.astype(np.float32), overlay=overlay)

    def _compute_new_weights(self, state: EASEState, positives: CSRMatrix, new_items: Array) -> Any:
        """Return the weights of `new_items` as a SciPy items x items matrix, by the bordering method on the inverse P.

        With g the item's column of X'X, and r = g - B'g: B[j, new] = r[j] P[j, j] and B[new, j] = r[j] P[new, new].
        P[j, j] is approximated by 1 / (X'X[j, j] + penalty).
        """
        from scipy import sparse

        postings = positives.take_columns(state.trained_items)
        users = positives.take_columns(new_items).transpose()
        n_kept, blocks = min(WEIGHTS_PER_NEW_ITEM, len(state.trained_items)), []
        for start in range(0, len(new_items), NEW_ITEMS_PER_BATCH):
            products = compute_dot_products(users[start : start + NEW_ITEMS_PER_BATCH], postings, self.threads)
            predictions, _ = sum_weighted_rows(CSRMatrix.from_dense(products), state.weights, False, self.threads)
            residuals = products - predictions
            magnitudes = np.abs(residuals)
            residuals[magnitudes < np.partition(magnitudes, -n_kept, axis=1)[:, -n_kept, np.newaxis]] = 0
            blocks.append(CSRMatrix.from_dense(residuals))
        largest = stack_rows(*blocks)
        rows, columns = new_items[largest.compute_row_indices()], state.trained_items[largest.indices]
        rows, columns = np.concatenate([rows, columns]), np.concatenate([columns, rows])
        penalty = self._get_penalty(state.feedback)
        diagonal = np.bincount(positives.indices, positives.data**2, positives.n_columns) + penalty
        return sparse.csr_array(
            (np.tile(largest.data, 2) / diagonal[rows], (rows, columns)), (positives.n_columns,) * 2
        )

"""The contents of each build directory: one protocol per compiled module."""

from typing import Protocol

from recfast.kernels.linalg.matrices import CSRMatrix, Matrix
from recfast.kernels.search.filters import Filters
from recfast.runtime.validation import Array

class Trainer:
    def __init__(
        self,
        users: Array,
        items: Array,
        residuals: Array,
        user_factors: Array,
        item_factors: Array,
        user_bias: Array,
        item_bias: Array,
        learning_rate: float,
        regularization: float,
    ) -> None: ...
    def train_block(self, start: int, stop: int) -> float: ...

class _SearchContext:
    arrays: tuple[Array, Array, Array, Array, Filters]
    def __init__(self, items: Array, scores: Array, counts: Array, allowed: Array, filters: Filters, /) -> None: ...

class GreedySelector:
    def __init__(
        self,
        membership: CSRMatrix,
        capacity: Array,
        diversity: float,
        left: Matrix,
        right: Matrix,
        dense_row: Array,
        max_similarity: Array,
        is_removed: Array,
    ) -> None: ...
    def extend_lists(
        self,
        pools: Array,
        pool_scores: Array,
        pool_sizes: Array,
        k: int,
        lists: Array,
        scores: Array,
        counts: Array,
        full_groups: Array,
    ) -> None: ...

class RerankModule(Protocol):
    GreedySelector: type[GreedySelector]

class LeastSquaresModule(Protocol):
    def solve_rows(
        self,
        offsets: Array,
        columns: Array,
        weights: Array,
        weight_scale: float,
        targets: Array | None,
        factors: Array,
        penalties: Array,
        steps: int,
        solutions: Array,
    ) -> None: ...

class WhiteningModule(Protocol):
    def add_gram(self, rows: Array, out: Array) -> None: ...
    def factor_rows(self, matrix: Array, inverse: Array, start: int, stop: int, min_pivot: float) -> None: ...
    def multiply_triangular(self, rows: Array, panels: Array, is_upper: bool, out: Array) -> None: ...

class LCGModule(Protocol):
    def advance(self, state: int, steps: int) -> int: ...
    def fill_random(self, state: int, out: Array) -> None: ...
    def fill_integers(self, state: int, high: int, out: Array) -> None: ...
    def shuffle(self, state: int, values: Array) -> None: ...

class ProfilesModule(Protocol):
    def compute_dense_norms(self, rows: Array, norms: Array, normalized: Array | None) -> float: ...
    def compute_sparse_norms(self, offsets: Array, values: Array, norms: Array, normalized: Array | None) -> float: ...
    def accumulate_dense(
        self, offsets: Array, items: Array, weights: Array, features: Array, normalize: bool, out: Array, norms: Array
    ) -> None: ...
    def count_sparse_entries(
        self, offsets: Array, items: Array, feature_offsets: Array, feature_columns: Array, width: int, counts: Array
    ) -> None: ...
    def accumulate_sparse(
        self,
        offsets: Array,
        items: Array,
        weights: Array,
        feature_offsets: Array,
        feature_columns: Array,
        feature_values: Array,
        width: int,
        normalize: bool,
        out_offsets: Array,
        out_columns: Array,
        out_values: Array,
        norms: Array,
    ) -> None: ...

class SGDModule(Protocol):
    Trainer: type[Trainer]
    def score_pairs(
        self,
        users: Array,
        items: Array,
        user_factors: Array,
        item_factors: Array,
        user_bias: Array,
        item_bias: Array,
        out: Array,
    ) -> None: ...

class DenseTopKModule(Protocol):
    SearchContext: type[_SearchContext]
    ITEMS_PER_PANEL: int
    def pack_panels(self, items: Array, position_to_item: Array, panels: Array) -> None: ...
    def search_panels(
        self,
        context: _SearchContext,
        queries: Array,
        query_norms: Array,
        panels: Array,
        panel_norm_bounds: Array,
        position_to_item: Array | None,
        item_to_position: Array | None,
    ) -> None: ...
    def search_candidates(
        self, context: _SearchContext, queries: Array, query_norms: Array, items: Array, max_item_norm: float
    ) -> None: ...
    def search_lanes(self, context: _SearchContext, queries: Array, items: Array) -> None: ...
    def search_rows(
        self, context: _SearchContext, queries: Array, query_norms: Array, items: Array, is_cosine: bool
    ) -> float: ...

class ByteTopKModule(Protocol):
    SearchContext: type[_SearchContext]
    MAX_DIMENSIONS: int
    MAX_K: int
    def pack_int8_panels(
        self, items: Array, position_to_item: Array, panels: Array, scales: Array
    ) -> tuple[float, float]: ...
    def search_int8_panels(
        self, context: _SearchContext, queries: Array, query_norms: Array, budget: int, *layout: object
    ) -> bool: ...

class SparseTopKModule(Protocol):
    SearchContext: type[_SearchContext]
    QUERIES_PER_PASS: int
    def search_lanes(
        self,
        context: _SearchContext,
        offsets: Array,
        columns: Array,
        values: Array,
        item_offsets: Array,
        item_columns: Array,
        item_values: Array,
        width: int,
    ) -> None: ...
    def search_postings(
        self,
        context: _SearchContext,
        offsets: Array,
        columns: Array,
        values: Array,
        posting_offsets: Array,
        posting_items: Array,
        posting_values: Array,
    ) -> None: ...

class FrequentTerms:
    def __init__(self, *arrays: Array) -> None: ...

class SimilarityTopKModule(Protocol):
    SearchContext: type[_SearchContext]
    FrequentTerms: type[FrequentTerms]
    def search_similarities(self, context: _SearchContext, *inputs: object) -> None: ...

class NeighborsModule(Protocol):
    def add_products(
        self,
        offsets: Array,
        columns: Array,
        values: Array,
        posting_offsets: Array,
        posting_items: Array,
        posting_values: Array | None,
        out: Array,
    ) -> None: ...
    def average_residuals(
        self, neighbor_rows: Array, residual_rows: Array, *matrices_damping_and_out: Array | float
    ) -> None: ...

class _ScorePart: ...

class _Member:
    def __init__(
        self,
        parts: list[_ScorePart],
        scoreable: Array,
        positive_only: bool,
        mix: Array | None,
        next_member: _Member | None,
    ) -> None: ...

class BlendModule(Protocol):
    SearchContext: type[_SearchContext]
    Member: type[_Member]
    def PanelPart(self, panels: Array, queries: Array) -> _ScorePart: ...
    def PostingsPart(self, inverted: CSRMatrix, queries: CSRMatrix) -> _ScorePart: ...
    def LanesPart(self, items: CSRMatrix, table: Array, queries: CSRMatrix) -> _ScorePart: ...
    def DenseColumnsPart(self, rows: Array, items: Array, queries: CSRMatrix) -> _ScorePart: ...
    def search_tiles(self, context: _SearchContext, members: _Member, max_slots: int) -> None: ...
    def compute_moments(self, member: _Member, n_items: int, max_slots: int, moments: Array) -> None: ...

class _BPRTrainer:
    def __init__(
        self,
        positives: CSRMatrix,
        max_row_size: int,
        user_factors: Array,
        item_factors: Array,
        item_bias: Array,
        regularization: float,
    ) -> None: ...
    def train_block(
        self,
        users: Array,
        partition: Array,
        item_to_partition: Array,
        partition_index: int,
        learning_rate: float,
        state: int,
    ) -> None: ...
    def fit_users(self, start: int, stop: int, partition: Array, learning_rates: Array, initial_state: int) -> None: ...

class BPRModule(Protocol):
    Trainer: type[_BPRTrainer]

class CandidatesModule(Protocol):
    def add_dense_products(
        self,
        vectors: Array,
        row_items: Array | None,
        queries: CSRMatrix,
        query_rows: Array,
        items: Array,
        scores: Array,
    ) -> None: ...
    def add_sparse_products(
        self, vectors: CSRMatrix, queries: CSRMatrix, query_rows: Array, items: Array, scores: Array
    ) -> None: ...
    def add_postings_products(
        self, postings: CSRMatrix, queries: CSRMatrix, query_rows: Array, items: Array, scores: Array
    ) -> None: ...
    def add_blend_member(
        self,
        scores: Array,
        item_weights: Array,
        mix: Array,
        positive_only: bool,
        totals: Array,
        weights: Array,
        is_reached: Array,
    ) -> None: ...

class RescoreModule(Protocol):
    SearchContext: type[_SearchContext]
    def add_low_rank_terms(self, vectors: Array, queries: Array, *entries_and_blend: Array | int | None) -> None: ...
    def select_top(self, context: _SearchContext, items: Array, scores: Array, counts: Array) -> None: ...

class Build(Protocol):
    blend: BlendModule
    bpr: BPRModule
    byte_topk: ByteTopKModule
    candidates: CandidatesModule
    dense_topk: DenseTopKModule
    lcg: LCGModule
    least_squares: LeastSquaresModule
    neighbors: NeighborsModule
    profiles: ProfilesModule
    rerank: RerankModule
    rescore: RescoreModule
    sgd: SGDModule
    similarity_topk: SimilarityTopKModule
    sparse_topk: SparseTopKModule
    whitening: WhiteningModule

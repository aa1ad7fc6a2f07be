"""The fastest documented implementation of each job in each peer library."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

THREADS = 2


def build_implicit_model(users: np.ndarray, items: np.ndarray) -> Any:
    """Build an implicit model from factors. Its documentation recommends one BLAS thread for `recommend`."""
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):  # it warns otherwise
        model = AlternatingLeastSquares(users.shape[1], num_threads=THREADS)
    model.user_factors, model.item_factors = users, items
    return model


def search_faiss(queries: np.ndarray, items: np.ndarray, k: int) -> np.ndarray:
    """Return the exact top `k` by inner product."""
    import faiss

    faiss.omp_set_num_threads(THREADS)
    return faiss.knn(queries, items, k, faiss.METRIC_INNER_PRODUCT)[1]


def search_numpy(query: np.ndarray, items: np.ndarray, k: int) -> np.ndarray:
    """Return the top `k` by a matrix-vector product, a partition and a sort of `k` scores."""
    scores = items @ query
    top_indices = np.argpartition(scores, -k)[-k:]
    return top_indices[np.argsort(-scores[top_indices])]


def normalize_rows(matrix: sparse.csr_matrix) -> sparse.csr_matrix:
    """L2-normalize the rows of `matrix` in place."""
    from sklearn import preprocessing

    return preprocessing.normalize(matrix, copy=False)


def search_sparse_dot_topn(queries: sparse.csr_matrix, items: sparse.csr_matrix, k: int) -> sparse.csr_matrix:
    """Return the top `k` by cosine. The rows of `queries` and `items` must be L2-normalized."""
    from sparse_dot_topn import sp_matmul_topn

    return sp_matmul_topn(queries, items.T.tocsr(), k, sort=True, n_threads=THREADS)


def search_similaripy(queries: sparse.csr_matrix, items: sparse.csr_matrix, k: int) -> sparse.csr_matrix:
    """Return the top `k` by cosine. The rows of `queries` and `items` must be L2-normalized."""
    import similaripy

    return similaripy.dot_product(queries, items.T, k=k, verbose=False, format_output="csr", num_threads=THREADS)


def build_cornac_data(users: np.ndarray, items: np.ndarray, ratings: np.ndarray) -> Any:
    """Build Cornac's data set with its documented constructor."""
    import cornac

    return cornac.data.Dataset.from_uir(zip(users.tolist(), items.tolist(), ratings.tolist(), strict=True))


def fit_cornac_mf(data: Any, factors: int, epochs: int) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """Fit Cornac's MF, and return its predictor. It gets no seed: with one, it uses a single thread."""
    import cornac

    model = cornac.models.MF(k=factors, max_iter=epochs, num_threads=THREADS).fit(data)

    def predict(users: np.ndarray, items: np.ndarray) -> np.ndarray:
        user_indices = np.array([data.uid_map.get(user, -1) for user in users.tolist()])
        item_indices = np.array([data.iid_map.get(item, -1) for item in items.tolist()])
        products = (
            np.einsum("nf,nf->n", model.u_factors[user_indices], model.i_factors[item_indices])
            * (user_indices >= 0)
            * (item_indices >= 0)
        )
        biases = model.u_biases[user_indices] * (user_indices >= 0) + model.i_biases[item_indices] * (item_indices >= 0)
        return np.clip(model.global_mean + biases + products, 1, 5)

    return predict


def fit_implicit_model(model: Any, train: sparse.csr_matrix) -> Callable[..., np.ndarray]:
    """Fit an implicit `model` on `train`, and return a function from users to their top k."""
    with warnings.catch_warnings(action="ignore"):  # its kNN models warn about an internal conversion
        model.fit(train, show_progress=False)
    return lambda users, k=10: model.recommend(users, train[users], k)[0]


def fit_implicit_als(
    train: sparse.csr_matrix, regularization: float = 30, alpha: float = 6, factors: int = 64
) -> Callable[..., np.ndarray]:
    """Fit for 10 epochs. implicit's `alpha` is the total confidence of a positive interaction."""
    from implicit.cpu.als import AlternatingLeastSquares

    model = AlternatingLeastSquares(factors, regularization, alpha, iterations=10, num_threads=THREADS, random_state=0)
    return fit_implicit_model(model, train)


def fit_implicit_bpr(
    train: sparse.csr_matrix, epochs: int, learning_rate: float = 0.05, regularization: float = 0.01, factors: int = 64
) -> Callable[..., np.ndarray]:
    """Fit BPR."""
    from implicit.cpu.bpr import BayesianPersonalizedRanking

    model = BayesianPersonalizedRanking(factors, learning_rate, regularization, iterations=epochs, num_threads=THREADS)
    return fit_implicit_model(model, train)


def fit_implicit_knn(train: sparse.csr_matrix, similarity: str = "Cosine") -> Callable[..., np.ndarray]:
    """Fit item kNN with 100 neighbors, plus the item itself, which implicit counts as a neighbor."""
    from implicit import nearest_neighbours

    model = getattr(nearest_neighbours, f"{similarity}Recommender")(101, num_threads=THREADS)
    return fit_implicit_model(model, train.astype(np.float64))


def select_top_unseen(scores: np.ndarray, seen: sparse.csr_matrix) -> np.ndarray:
    """Return each row's top 10 outside `seen`, for a peer that returns only `scores`."""
    scores[seen.nonzero()] = -np.inf
    return np.argpartition(-scores, 10)[:, :10]


def fit_similaripy_knn(train: sparse.csr_matrix) -> Callable[[np.ndarray], np.ndarray]:
    """Fit item kNN by cosine with 100 neighbors, plus the item itself."""
    import similaripy

    neighbors = similaripy.cosine(train.T, k=101, verbose=False, format_output="csr", num_threads=THREADS)
    return lambda users: select_top_unseen((train[users] @ neighbors).toarray(), train[users])


def fit_irspack_als(train: sparse.csr_matrix, factors: int = 64) -> Callable[[np.ndarray], np.ndarray]:
    """Fit for 10 epochs. Training does not improve the model with the default `alpha0` of 0."""
    from irspack import IALSRecommender

    model = IALSRecommender(train, factors, alpha0=0.1, n_threads=THREADS, train_epochs=10).learn()
    return lambda users: select_top_unseen(model.get_score(users), train[users])


def fit_irspack_ease(train: sparse.csr_matrix) -> Callable[[np.ndarray], np.ndarray]:
    """Fit EASE with a regularization of 300."""
    from irspack import DenseSLIMRecommender

    model = DenseSLIMRecommender(train, 300).learn()
    return lambda users: select_top_unseen(np.asarray(model.get_score(users)), train[users])


def build_irspack_evaluator(train: Any, test: Any, source_model: Any) -> Callable[[], float]:
    """Return a function that computes nDCG@10 with irspack's evaluator and the factors of `source_model`."""
    from irspack import Evaluator, IALSRecommender

    model = IALSRecommender(sparse.csr_matrix(train), 64, alpha0=0.1, n_threads=THREADS, train_epochs=1).learn()
    trainer = model.trainer_as_ials.core_trainer
    trainer.user, trainer.item = source_model.user_factors.copy(), source_model.item_factors.copy()
    return lambda: Evaluator(sparse.csr_matrix(test), cutoff=10, n_threads=THREADS).get_score(model)["ndcg"]


def search_implicit(queries: np.ndarray, items: np.ndarray, k: int) -> np.ndarray:
    """Run the search kernel that implicit's `recommend` calls."""
    from implicit.cpu.topk import topk

    return topk(items, queries, k, num_threads=THREADS)[0]


def fit_irspack_popularity(train: sparse.csr_matrix) -> Any:
    """Fit irspack's popularity model."""
    from irspack import TopPopRecommender

    return TopPopRecommender(train).learn()


def build_history_row(columns: np.ndarray, n_columns: int) -> sparse.csr_matrix:
    """Return a one-row binary matrix with entries in `columns`, which is implicit's format for a history."""
    return sparse.csr_matrix((np.ones(len(columns), np.float32), columns, [0, len(columns)]), shape=(1, n_columns))

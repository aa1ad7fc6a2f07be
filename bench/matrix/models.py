"""Cells for fitting each model, and for each type of request."""

import copy
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

import recfast as rf
from bench import peers, synthetic
from bench.jobs.registry import THREADS, Job
from bench.matrix.cases import SIZES, Case, Cell, get_case
from recfast.models.ensemble.defaults import build_default_hybrid


def generate_features(data: Case) -> rf.ItemFeatures:
    """Generate features for the items of `data`, with 30 of 20k terms per item."""
    return rf.ItemFeatures.from_matrix(
        synthetic.generate_zipf_rows(data.events.n_items, 20_000, 30, 1.0, 1), data.events.catalogue
    )


# Each model's factory, and its peers' functions that fit a matrix.
FITS: dict[str, tuple[Callable[[Case], rf.Model[Any]], dict[str, Callable[[Any], Any]]]] = {
    "ALS": (lambda _: rf.ALS(), {"implicit": peers.fit_implicit_als, "irspack": peers.fit_irspack_als}),
    "BPR": (lambda _: rf.BPR(epochs=3), {"implicit": functools.partial(peers.fit_implicit_bpr, epochs=3)}),
    "ItemKNN": (
        lambda _: rf.ItemKNN(100, "cosine"),
        {"implicit": peers.fit_implicit_knn, "similaripy": peers.fit_similaripy_knn},
    ),
    "UserKNN": (lambda _: rf.UserKNN(100, "cosine"), {"similaripy": lambda matrix: peers.fit_similaripy_knn(matrix.T)}),
    "EASE": (lambda _: rf.EASE(), {"irspack": peers.fit_irspack_ease}),
    "Popularity": (lambda _: rf.Popularity(), {"irspack": peers.fit_irspack_popularity}),
    "GraphFilter": (lambda _: rf.GraphFilter(), {}),
    "BuyAgain": (lambda _: rf.BuyAgain(), {}),
    "ContentBased": (lambda data: rf.ContentBased(generate_features(data)), {}),
    "Hybrid": (lambda data: rf.Hybrid([rf.ALS(), rf.ContentBased(generate_features(data))]), {}),
}


def build_fit_job(name: str, data: Case) -> Job:
    """Build a job that fits the model `name` on each library's prebuilt data set."""
    model, events, matrix = FITS[name][0](data).with_settings(threads=THREADS), data.events, data.matrix
    return Job(
        lambda: model.fit(events),
        {peer: functools.partial(fit_peer, matrix) for peer, fit_peer in FITS[name][1].items()},
    )


def build_biased_mf_job(data: Case, factors: int = 64) -> Job:
    """Build a job for 5 epochs of biased MF on each library's prebuilt data set."""
    model, events = rf.BiasedMF(factors, 5, threads=THREADS), data.ratings
    get_cornac_data = functools.cache(lambda: peers.build_cornac_data(*data.columns.values()))
    return Job(
        lambda: model.fit(events),
        {"Cornac": lambda: peers.fit_cornac_mf(get_cornac_data(), factors, 5)},
        peers_need_warmup=True,
    )


def build_predict_job(data: Case) -> Job:
    """Build a job that predicts up to 1M pairs. The peer is NumPy, as the libraries predict one pair per call."""
    model = rf.BiasedMF(epochs=1, threads=THREADS).fit(data.ratings)
    users, items = data.ratings.user_index[:1_000_000], data.ratings.item_index[:1_000_000]
    ids = model.users.values[users], model.catalogue.values[items]

    def predict_with_numpy() -> np.ndarray:
        products = np.einsum("nf,nf->n", model.user_factors[users], model.item_factors[items])
        return (model.mean + model.user_bias[users] + model.item_bias[items] + products).clip(1, 5)

    return Job(lambda: model.predict(*ids), {"NumPy": predict_with_numpy})


@functools.lru_cache(1)
def build_request_jobs(data: Case) -> dict[str, Job | Callable[[], Job]]:
    """Build the request jobs for item kNN; and for ALS and, lazily, the default models, against implicit's ALS."""
    import polars as pl
    from implicit.evaluation import ranking_metrics_at_k

    matrix, model = data.matrix, rf.ALS(threads=THREADS).fit(data.events)
    peer_model = peers.build_implicit_model(model.user_factors.copy(), model.item_factors.copy())
    all_users, all_items = (np.arange(size) for size in matrix.shape)
    row = int(
        matrix.getnnz(axis=1).argmax()
        if data.size.startswith("one user")
        else np.argsort(matrix.getnnz(axis=1))[len(all_users) // 2]
    )
    user, batch, history = model.users[row], all_users[:32], matrix[row].indices
    batch_ids, history_ids, allowed, allowed_ids = (
        model.users[batch],
        model.catalogue[history],
        all_items[::2],
        model.catalogue[::2],
    )
    new_matrix = sparse.csr_matrix(
        (np.ones(len(all_users[::10])), (all_users[::10], all_users[::10] % len(all_items))), matrix.shape
    )
    new_events = rf.Interactions.from_arrays(
        model.users[new_matrix.tocoo().row], model.catalogue[new_matrix.tocoo().col]
    )
    recommendations, model_path, peer_path = (
        model.recommend(),
        synthetic.CACHE_DIRECTORY / "saved.recfast",
        synthetic.CACHE_DIRECTORY / "saved.npz",
    )
    model.save(model_path)
    peer_model.save(peer_path)
    sparse.save_npz(f"{peer_path}.seen", matrix, False)
    get_knn = functools.cache(lambda: rf.ItemKNN(100, "cosine", threads=THREADS).fit(data.events))
    get_peer_knn = functools.cache(lambda: peers.fit_implicit_knn(matrix))

    def build_job(run: Callable[[], Any], peer: Callable[[], Any]) -> Job:
        return Job(run, {"implicit": peer}, peers_need_warmup=True)

    @functools.cache
    def get_default_model(is_hybrid: bool) -> rf.Model[Any]:
        default = build_default_hybrid(None) if is_hybrid else rf.GraphFilter()
        return default.with_settings(threads=THREADS).fit(data.events)

    def build_default_request_job(is_hybrid: bool) -> Job:
        """Each call is for another user, because the default models' postings would otherwise stay in the cache."""
        rows, peer_rows = (itertools.cycle(np.random.default_rng(0).permutation(all_users).tolist()) for _ in range(2))
        default, ids = get_default_model(is_hybrid), model.users[:]
        return build_job(
            lambda: default.recommend(user := ids[next(rows)])[user],
            lambda: peer_model.recommend(row := next(peer_rows), matrix[row]),
        )

    def build_default_batch_job(is_hybrid: bool) -> Job:
        return build_job(get_default_model(is_hybrid).recommend, lambda: peer_model.recommend(all_users, matrix))

    def build_knn_request_job() -> Job:
        knn, recommend_with_peer = get_knn(), get_peer_knn()
        return build_job(lambda: knn.recommend(user)[user], lambda: recommend_with_peer(row))

    def export_with_polars() -> None:
        items, scores = recommendations.top[:2]
        columns = {"user": np.repeat(model.users.values, 10), "rank": np.tile(np.arange(1, 11), len(all_users))}
        columns |= {"item": model.catalogue.values[items.ravel()], "score": scores.ravel()}
        pl.DataFrame(columns).write_csv(peer_path.with_suffix(".csv"))

    return {
        "recommend, default model, one user": functools.partial(build_default_request_job, False),
        "recommend, default model, everyone": functools.partial(build_default_batch_job, False),
        "recommend, default hybrid, one user": functools.partial(build_default_request_job, True),
        "recommend, default hybrid, everyone": functools.partial(build_default_batch_job, True),
        "recommend, everyone": build_job(model.recommend, lambda: peer_model.recommend(all_users, matrix)),
        "recommend, half in stock": build_job(
            lambda: model.recommend(allow=allowed_ids), lambda: peer_model.recommend(all_users, matrix, items=allowed)
        ),
        "recommend, 32 users": build_job(
            lambda: model.recommend(batch_ids), lambda: peer_model.recommend(batch, matrix[batch])
        ),
        "recommend, one user": build_job(
            lambda: model.recommend(user)[user], lambda: peer_model.recommend(row, matrix[row])
        ),
        "recommend, kNN, everyone": build_job(lambda: get_knn().recommend(), lambda: get_peer_knn()(all_users)),
        "recommend, kNN, one user": build_knn_request_job,
        "recommend_for": build_job(
            lambda: model.recommend_for(history_ids),
            lambda: peer_model.recommend(0, peers.build_history_row(history, len(all_items)), recalculate_user=True),
        ),
        "similar_items, one": build_job(
            lambda: model.similar_items(history_ids[0]), lambda: peer_model.similar_items(history[0], 11)
        ),
        "similar_items, 5,000": build_job(
            lambda: model.similar_items(model.catalogue.values[:5000]),
            lambda: peer_model.similar_items(all_items[:5000], 11),
        ),
        "evaluate": build_job(
            lambda: rf.evaluate(model, new_events, 10, repeats="allow"),
            lambda: ranking_metrics_at_k(peer_model, matrix, new_matrix, 10, False, THREADS),
        ),
        "update, a tenth of the users": build_job(
            lambda: copy.copy(model).update(new_events),
            lambda: peer_model.partial_fit_users(all_users[::10], (matrix + new_matrix)[::10]),
        ),
        "save": build_job(
            lambda: model.save(model_path),
            lambda: (peer_model.save(peer_path), sparse.save_npz(f"{peer_path}.seen", matrix, False)),
        ),
        "load": build_job(
            lambda: rf.load(model_path), lambda: (peer_model.load(peer_path), sparse.load_npz(f"{peer_path}.seen.npz"))
        ),
        "export to CSV": Job(
            lambda: recommendations.save(model_path.with_suffix(".csv")), {"polars": export_with_polars}
        ),
    }


def get_request_job(name: str, data: Case) -> Job:
    """Return the job `name` of `build_request_jobs`."""
    job = build_request_jobs(data)[name]
    return job if isinstance(job, Job) else job()


def iter_cells(scale: float) -> Iterator[Cell]:
    """Yield fits and requests for each size and real data set. Requests at 10M events also run with string ids."""
    operations = list(build_request_jobs(get_case("100", False, scale)))
    for size in (*SIZES, "ml-1m", "gowalla", "one user with 100k"):
        key = size, False, scale
        label, has_long_history = str(Case(*key)), size.startswith("one user")
        for name in ("ALS", "BPR") if has_long_history else FITS:
            if not (name in ("EASE", "UserKNN") and size == "10M") and (name, size) != ("EASE", "gowalla"):
                yield Cell(
                    f"fit {name}", "models", label, lambda name=name, key=key: build_fit_job(name, get_case(*key))
                )
        if size in (*SIZES, "ml-1m"):
            yield Cell("fit BiasedMF", "models", label, lambda key=key: build_biased_mf_job(get_case(*key)))
            yield Cell("predict", "models", label, lambda key=key: build_predict_job(get_case(*key)))
        for request_key in [key, (size, True, scale)] if size == "10M" else [key] * (size != "ml-1m"):
            for operation in ("recommend, one user", "recommend_for") if has_long_history else operations:
                yield Cell(
                    operation,
                    "models",
                    str(Case(*request_key)),
                    lambda name=operation, request_key=request_key: get_request_job(name, get_case(*request_key)),
                )

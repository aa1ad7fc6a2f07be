import numpy as np
import pytest
from scipy import sparse

import recfast as rf

from support import generate_rated_events

EVENTS = generate_rated_events(60, 50, 1500)
DATA = rf.Interactions.from_arrays(**EVENTS)
PAIRS = EVENTS["users"], EVENTS["items"]


def build_rating_grid(ratings):
    users, items = np.indices(np.shape(ratings)).reshape(2, -1)
    return rf.Interactions.from_arrays(users, items, np.ravel(ratings)), (users, items)


def compute_rmse(model, data):
    return rf.evaluate(model, data, k=1)["rmse"]


@pytest.mark.parametrize(("name", "max_rmse"), [("100k", 0.915), ("1m", 0.850)])
def test_five_fold_rmse_on_movielens(dataset_directory, name, max_rmse):
    data = rf.datasets.movielens(name, dataset_directory / f"ml-{name}").interactions
    assert (
        np.mean([compute_rmse(rf.BiasedMF().fit(train), test) for train, test in rf.split.k_fold(data, 5)]) <= max_rmse
    )


@pytest.mark.parametrize("n_users", [10, 100])
def test_defaults_outperform_mean_baselines_on_small_datasets(dataset_directory, n_users):
    data = rf.datasets.movielens("100k", dataset_directory / "ml-100k").interactions.filter(users=range(1, n_users + 1))
    train, test = rf.split.at_random(data)
    errors = [compute_rmse(rf.Popularity("rating", damping=damping).fit(train), test) for damping in (0, np.inf)]
    assert compute_rmse(rf.BiasedMF().fit(train), test) < min(errors)


@pytest.mark.parametrize(("scale", "shift"), [(20, 0), (0.001, 0), (1, -3), (1e6, 1e9)])
def test_predictions_are_equivariant_to_rating_scale(scale, shift):
    scaled = rf.Interactions.from_arrays(*PAIRS, EVENTS["ratings"] * scale + shift)
    expected = rf.BiasedMF().fit(DATA).predict(*PAIRS)
    np.testing.assert_allclose((rf.BiasedMF().fit(scaled).predict(*PAIRS) - shift) / scale, expected, atol=1e-3)


def test_predictions_and_scores_match_public_parameters():
    model = rf.BiasedMF(factors=7, clip=False).fit(DATA)
    expected = model.mean + model.user_bias[:, None] + model.item_bias + model.user_factors @ model.item_factors.T
    np.testing.assert_allclose(model.predict(*PAIRS), expected[DATA.user_index, DATA.item_index], atol=1e-5)
    lists = model.recommend("u003")
    np.testing.assert_allclose(lists.scores("u003"), model.predict("u003", lists["u003"]), atol=1e-5)
    assert model.predict("unknown user", "i002") == pytest.approx(model.mean + model.item_bias[2])


def test_clip_bounds_predictions_to_rating_range():
    data = rf.Interactions.from_arrays([0, 0, 1], [0, 1, 0], [3, 5, 5])  # the biases predict 7 for pair (1, 1)
    params = {"factors": 0, "epochs": 500, "regularization": 0}
    assert rf.BiasedMF(**params, clip=False).fit(data).predict(1, 1) == pytest.approx(7, abs=0.01)
    assert rf.BiasedMF(**params).fit(data).predict(1, 1) == 5


@pytest.mark.parametrize("solver", ["sgd", "full_batch"])
def test_training_loss_decreases(solver):
    errors = [loss.training_mse for loss in rf.BiasedMF(8, 30, solver=solver).fit(DATA).loss_history]
    assert errors[-1] < errors[len(errors) // 2] < errors[0]


def test_early_stopping_restores_best_epoch():
    train, valid = rf.split.at_random(DATA)
    model = rf.BiasedMF(epochs=500, regularization=0, patience=4).fit(train, valid)
    errors = [loss.validation_mse for loss in model.loss_history]
    assert len(errors) == np.argmin(errors) + 1 + 4 < 500
    assert compute_rmse(model, valid) ** 2 == pytest.approx(min(errors))


def test_seed_determines_factors():
    first, same_seed, other_seed = (rf.BiasedMF(seed=seed).fit(DATA).user_factors.tobytes() for seed in (1, 1, 2))
    assert first == same_seed != other_seed


def test_item_without_ratings_is_not_recommended():
    model = rf.BiasedMF().fit(DATA.with_catalogue(["new", *DATA.catalogue]))
    assert "new" not in model.recommend("u000", k=99)["u000"]
    assert model.predict("u000", "new") == pytest.approx(model.mean + model.user_bias[0])


def test_recovers_two_clusters():
    data, _ = build_rating_grid(np.kron(np.eye(2), np.ones((8, 8))) * 4 + 1)
    is_held_out = np.isin((data.item_index - data.user_index) % 16, [0, 8])  # one item of each cluster
    assert rf.BiasedMF().fit(data.select(~is_held_out)).recommend(k=1) == {user: [user] for user in range(16)}


def test_large_ratings_converge_and_excessive_learning_rate_raises():
    ratings = np.where(np.add.outer(range(6), range(6)) % 3 == 0, 1000, 1)
    data, pairs = build_rating_grid(ratings)
    model = rf.BiasedMF().fit(data)
    predictions = model.predict(*pairs)
    assert predictions[ratings.ravel() == 1000].min() > predictions[ratings.ravel() == 1].max()
    model.learning_rate = 5.0
    with pytest.raises(rf.DivergenceError, match=r"epoch 1 at learning_rate=5"):
        model.fit(data)
    np.testing.assert_array_equal(model.predict(*pairs), predictions)
    with pytest.raises(rf.DivergenceError, match=r"epoch \d+ at learning_rate=50"):
        rf.BiasedMF(solver="full_batch", learning_rate=50).fit(data)


def test_defaults_do_not_diverge_on_extreme_outliers():
    events = generate_rated_events(300, 200, 40_000)
    events["ratings"][:3] = 1e6, 2e6, -1e6
    assert np.isfinite(rf.BiasedMF(epochs=100).fit(rf.Interactions.from_arrays(**events)).user_factors).all()


@pytest.mark.parametrize(
    "data", [build_rating_grid(np.eye(10))[0], rf.Interactions.from_sparse(sparse.eye(10), "ratings")]
)
def test_fits_with_more_factors_than_users(data):
    model = rf.BiasedMF(factors=15, epochs=100).fit(data)
    assert np.isfinite([model.user_factors, model.item_factors]).all()
    assert model.predict(3, 3) > 0.8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rf.BiasedMF(factors=-1), "factors must be at least 0"),
        (lambda: rf.BiasedMF(epochs=0), "epochs must be at least 1"),
        (lambda: rf.BiasedMF(learning_rate=np.inf), "learning_rate must be finite"),
        (lambda: rf.BiasedMF().fit(rf.Interactions.from_arrays(*PAIRS)), "BiasedMF needs ratings"),
        (lambda: rf.BiasedMF().fit(DATA.filter(users=[])), "the training data is empty"),
        (lambda: rf.BiasedMF().fit(DATA, rf.Interactions.from_arrays(*PAIRS)), "valid needs ratings"),
        (lambda: rf.BiasedMF().fit(DATA, initial_factors=([[1]], [[1]])), "initial_factors must have the shapes"),
        (lambda: rf.BiasedMF().fit(build_rating_grid([[1e200, -1e200]])[0]), "standard deviation must be between"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(rf.InputError, match=message):
        call()

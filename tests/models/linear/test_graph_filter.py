import copy

import numpy as np
import pytest

import recfast as rf

N_USERS, N_ITEMS = 1500, 2000


def generate_events(seed=0):
    rng = np.random.default_rng(seed)
    users = rng.integers(N_USERS, size=20_000)
    return users, (users % 20 * 100 + rng.geometric(0.02, len(users))) % N_ITEMS


DATA = rf.Interactions.from_arrays(*generate_events())


def create_model(kind, **params):
    return (
        rf.GraphFilter(**params) if kind == "alone" else rf.Hybrid([rf.GraphFilter(**params), rf.Popularity()], [9, 1])
    )


@pytest.fixture(params=["alone", "in a hybrid"])
def model_pair(request, monkeypatch):
    """Return a two-stage model, and the same one with a full scan."""
    monkeypatch.setattr("recfast.kernels.search.two_stage.MAX_FULL_SCAN_PRODUCTS", 0)
    return [create_model(request.param, candidates=candidates).fit(DATA) for candidates in (40, None)]


def test_candidates_keep_most_of_each_list_and_all_scores(model_pair):
    lists, full_lists = (model.recommend() for model in model_pair)
    assert 0.9 < np.mean([len({*lists[user]} & {*full_lists[user]}) / 10 for user in lists]) < 1
    for user in range(0, N_USERS, 100):
        assert model_pair[0].recommend(user).scores(user) == lists.scores(user)
        assert model_pair[0].score_pairs(user, lists[user]).tolist() == lists.scores(user)
        np.testing.assert_allclose(model_pair[1].score_pairs(user, lists[user]), lists.scores(user), rtol=1e-5)
    explanation = model_pair[0].explain(0, lists[0][0])
    assert explanation.score == lists.scores(0)[0]


def test_lists_are_full_under_filters_and_exact_for_few_allowed_items(model_pair):
    allow = model_pair[0].catalogue[::50]
    actual, expected = (model.recommend(allow=allow).top for model in model_pair)
    np.testing.assert_allclose(actual.scores, expected.scores, atol=1e-5)
    assert (model_pair[0].recommend(allow=model_pair[0].catalogue[::9], diversity=0.3).top.counts == 10).all()
    assert (model_pair[0].similar_items(k=300).top.counts == model_pair[1].similar_items(k=300).top.counts).all()


def test_an_updated_model_equals_its_saved_copy(model_pair, tmp_path):
    model = model_pair[0]
    for user, item in (3, 1500), (N_USERS, 7), (5, N_ITEMS):
        model.similar_items()
        model.recommend()
        model.update(rf.Interactions.from_arrays([user], [item])).save(tmp_path / "model")
        for other in rf.load(tmp_path / "model"), copy.deepcopy(model):
            np.testing.assert_array_equal(other.recommend().top.scores, model.recommend().top.scores)


def test_one_long_history_does_not_fill_the_item_graph(tmp_path):
    users, items = generate_events()
    crawled = np.arange(30_000)
    with_crawler = rf.Interactions.from_arrays(np.append(users, np.full(30_000, N_USERS)), np.append(items, crawled))
    model = rf.GraphFilter(rank=4).fit(with_crawler)
    model.save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 15e6  # the whole history would add 240 MB
    assert not model.recommend(N_USERS)[N_USERS]  # all of it is still seen
    lists, expected = model.recommend(range(200)), rf.GraphFilter(rank=4).fit(DATA).recommend(range(200))
    assert np.mean([len({*lists[user]} & {*expected[user]}) for user in lists]) > 8.5

"""The scripts in examples/ reproduce the metrics computed by independent implementations."""

import csv
import json

import generator
import movielens_content
import pytest
import shop
import subscribers
import subscribers_hybrid
import thirty_ratings

import recfast as rf

from support import FIXTURES, list_event_rows


@pytest.mark.parametrize(
    ("seed", "states"),
    [
        (0, [1013904223, 1196435762, 3519870697, 4074525504]),
        (1, [2071916202, 1670565377, 3876638572, 151812855]),
        (20260218, [4164136966, 2680637357, 3221325096, 429281987]),
        (4294967295, [3834859332, 1193480659, 2414603542, 2603889529]),
    ],
)
def test_lcg_matches_reference_states(level, seed, states):
    assert generator.states(seed) == states
    assert (rf.LCG(seed).random(1_000_000)[[0, 1, 2, -1]] * 2**32).tolist() == states


def test_subscribers_dataset_matches_fixtures():
    data, items = subscribers.DATASET.interactions, subscribers.DATASET.items
    assert list_event_rows(data) == list_event_rows(rf.read_interactions(FIXTURES / "subscribers-expected-events.csv"))
    assert (len(data), round(1 - len(data) / (data.n_users * data.n_items), 4)) == (577, 0.9332)
    catalogue = list(csv.reader((FIXTURES / "subscribers-catalogue.csv").read_text().splitlines()))
    assert [list(items), *([str(cell) for cell in row] for row in zip(*items.values(), strict=True))] == catalogue
    assert subscribers.DATASET.features.n_features == 11


def approx_to_digits(value, digits=4):
    return pytest.approx(value, abs=0.5 * 10**-digits)


def test_subscribers_content_based_metrics(level, dtype):
    assert subscribers.compute_ranking_metrics(rf.ContentBased(subscribers.DATASET.features, dtype=dtype)) == {
        "held out": 167,
        "get a list": 280,
        "entries for those without events": 0,
        "hit rate at 3": pytest.approx(0.2874, abs=0.007),
        "hit rate at 5": approx_to_digits(0.4431),
        "distinct items": 24,
        "intra-list similarity": pytest.approx(0.6769, abs=0.007),
        "top area fraction": pytest.approx(0.715, abs=0.007),
    }
    expected = {"in top 5": 13, "in top 10": 191, "mean position": pytest.approx(11.55, abs=0.05)}
    assert subscribers.content_with_new_item(dtype) == expected


def test_subscribers_reference_implementation_metrics():
    assert subscribers.compute_reference_metrics() == {
        "hit rate at 3": approx_to_digits(0.2874),
        "hit rate at 5": approx_to_digits(0.4431),
        "intra-list similarity": approx_to_digits(0.6769),
        "top area fraction": approx_to_digits(0.715, 3),
        "in top 5": 13,
        "in top 10": 191,
        "mean position": approx_to_digits(11.55, 2),
    }


def test_subscribers_popularity_metrics(level):
    metrics = subscribers.compute_ranking_metrics(rf.Popularity())
    del metrics["top area fraction"]
    assert metrics == {
        "held out": 167,
        "get a list": 360,
        "entries for those without events": 400,
        "hit rate at 3": approx_to_digits(0.5509),
        "hit rate at 5": approx_to_digits(0.6527),
        "distinct items": 9,
        "intra-list similarity": approx_to_digits(0.3827),
    }
    assert subscribers.popularity_ranks_new_item_last()


def test_thirty_ratings_results_match_fixture(level):
    expected, results = (
        json.loads((FIXTURES / "small-ratings.json").read_text())["expected"],
        thirty_ratings.compute_results(),
    )
    first_loss, last_loss = results["first loss"], results["last loss"]
    losses = [first_loss.objective, last_loss.objective, first_loss.training_mse, last_loss.training_mse]
    assert losses == pytest.approx(list(expected["training"].values()), abs=1e-9)
    for name, held_out in zip(results["rmse"], expected["held_out"].values(), strict=True):
        assert results["rmse"][name] == pytest.approx(held_out["RMSE"], abs=1e-9)
        assert results["predictions"][name] == pytest.approx(held_out["predictions"], abs=1e-9)
    for actual_key, expected_key in [
        ("user 0 by factorisation", "user0_mf_ranking"),
        ("user 0 by content", "user0_content_ranking"),
    ]:
        ranking = [(entry["item"], pytest.approx(entry["score"], abs=1e-9)) for entry in expected[expected_key]]
        assert list(results[actual_key].items()) == ranking
    assert results["user 0's profile"] == expected["user0_content_profile"]
    assert results["a new user by content"] == []
    assert results["a new user by item means"] == expected["new_user_item_mean_order"]


def test_movielens_content_based_metrics(dataset_directory):
    assert movielens_content.compute_results(dataset_directory / "ml-100k") == {
        "cutoff": 889237269,
        "rows": (79_999, 20_001, 19_799, 44_072),
        "title terms": 529,
        "profiles": 749,
        "users scored, of those with a relevant item": (94, 287),
        "content without liked items": pytest.approx((0.0344, 0.0344, 0.0945), abs=0.002),
        "content without rated items": pytest.approx((0.0392, 0.0344, 0.1005), abs=0.002),
        "popularity without liked items": pytest.approx((0.1228, 0.1346, 0.0321), abs=0.002),
        "popularity without rated items": pytest.approx((0.1561, 0.1670, 0.0440), abs=0.002),
        "title terms under a cap of 500": 500,
    }


def test_movielens_ease_outperforms_popularity(dataset_directory):
    metrics = movielens_content.compute_collaborative_metrics(dataset_directory / "ml-100k")
    assert metrics["Popularity"] == pytest.approx(0.156, abs=0.001)
    assert metrics["EASE"] >= 0.18


def test_subscribers_hybrid_outperforms_popularity():
    metrics = subscribers_hybrid.compute_results()
    hybrid, popularity = metrics["hybrid"], metrics["popularity"]
    assert all(
        hybrid[name] > popularity[name] for name in ("hit rate at 5", "distinct items", "new item in the top 10")
    )
    assert hybrid["served"] == 360
    assert [row["without neighbours"] for row in metrics["UserKNN"].values()] == [161, 146, 106, 22, 0]


def test_shop_example_outputs(dataset_directory, tmp_path):
    steps = shop.run_workflow(dataset_directory / "online-retail", tmp_path)
    assert steps["sales"].n_dropped == 44_512
    assert steps["report"]["ndcg@10"] > 0.2
    assert all("REGENCY" in " ".join(steps[step]) for step in ("goes with the basket", "like the unsold product"))
    assert steps["new customers today"] == 18
    with (tmp_path / "lists.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == len({(row["user"], row["item"][:5]) for row in rows}) == 10 * steps["sales"].n_users
    assert all(row["item"][0].isdigit() for row in rows)

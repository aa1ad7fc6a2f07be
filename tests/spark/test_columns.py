"""`recommend` defaults to the columns of the fit."""

import pytest
from spark_support import IGNORE_PYSPARK_WARNINGS, assert_same_rows

import recfast as rf
from recfast.data.columns import ColumnRequest
from recfast.spark.columns import resolve_serving_choices

pytestmark = IGNORE_PYSPARK_WARNINGS

IDS = {"user": "user", "item": "item"}


def select_columns(names, fitted, has_users=True, **choices):
    names, choices = names.split(), dict.fromkeys(("user", "item", "rating", "weight", "time", "event_type")) | choices
    request = ColumnRequest(resolve_serving_choices(names, choices, fitted, has_users))
    return {role: names[index] for role, index in request.find_column_indices(names, "the frame").items()}


def test_role_omitted_in_fit_stays_unused(spark):
    frame = spark.createDataFrame([(1, 1, 0), (1, 2, 1), (2, 1, 1), (2, 3, 1)], "who int, what int, qty int")
    choices = {"user": "who", "item": "what", "weight": False}
    data = rf.Interactions.from_frame(frame.toArrow(), **choices)
    for model in (rf.spark.fit(rf.Popularity(), frame, **choices), rf.Popularity().fit(data)):
        assert model.columns == {"user": "who", "item": "what"}
        assert_same_rows(rf.spark.recommend(model, frame), model.recommend_for(data))


@pytest.mark.parametrize(
    ("names", "fitted", "choices", "expected"),
    [
        ("user item qty", IDS, {"weight": "qty"}, IDS | {"weight": "qty"}),
        ("user item qty", {}, {}, IDS | {"weight": "qty"}),
        ("user item qty", IDS | {"weight": "qty"}, {"weight": False}, IDS),
        ("user item qty Clicks", IDS | {"weight": "clicks"}, {}, IDS | {"weight": "Clicks"}),
        ("user item", IDS | {"rating": "score", "time": "date"}, {}, IDS),
        ("user item stars", IDS | {"rating": "rating"}, {}, IDS | {"rating": "stars"}),
        ("user item rating", IDS | {"rating": "score"}, {}, IDS | {"rating": "rating"}),
        ("user item rating", IDS | {"rating": "rating"}, {"weight": "rating"}, IDS | {"weight": "rating"}),
        ("user_id sku", {"user": "who", "item": "what"}, {}, {"user": "user_id", "item": "sku"}),
        ("user item date time", IDS | {"time": "date + time"}, {}, IDS | {"time": "date", "clock": "time"}),
        ("user item type", IDS | {"event_type": "type"}, {}, IDS | {"event_type": "type"}),
        ("user item type", IDS, {}, IDS),
        ("user item event_type", {}, {}, IDS | {"event_type": "event_type"}),
        ("who qty", {"user": "who", "item": "what", "weight": "qty"}, {}, {"user": "who"}),
        ("who what", {"user": "who", "item": "what"}, {"item": False}, {"user": "who"}),
    ],
)
def test_column_defaults(names, fitted, choices, expected):
    assert select_columns(names, fitted, **choices) == expected


def test_generic_event_column_requires_explicit_argument():
    with pytest.raises(rf.InputError, match="event_type='type' or event_type=False"):
        select_columns("user item type", {})


def test_errors_name_the_fitted_column():
    with pytest.raises(rf.InputError, match=r"weight='clicks'.*weight='qty'"):
        select_columns("user item qty", IDS | {"weight": "clicks"})
    with pytest.raises(rf.InputError, match=r"pass item=.*'service'"):
        select_columns("user plan", IDS | {"item": "service"}, has_users=False)

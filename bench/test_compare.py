import pytest

from bench.compare import is_slower


@pytest.mark.parametrize(
    ("after", "expected"),
    [([1.3, 1.4], True), ([1.0, 2.0], False), ([1.15, 1.4], False), ([0.5, 0.6], False)],
    ids=["always slower", "one outlier", "within the baseline range", "faster"],
)
def test_slowdown_must_exceed_noise(after, expected):
    assert is_slower([1.0, 1.2], after) == expected


def test_slowdown_within_tolerance_is_accepted():
    assert not is_slower([1.0, 1.01], [1.05, 1.06])

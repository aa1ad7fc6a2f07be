"""Options of the benchmark suite."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add --scale."""
    parser.addoption("--scale", type=float, default=1.0, help="the scale factor of the data size")

"""Offline evaluation on held-out events: single-model metrics, model comparison and hyperparameter tuning."""

from recfast.evaluation.bootstrap import Interval
from recfast.evaluation.comparison.result import Comparison, Row
from recfast.evaluation.comparison.runner import compare
from recfast.evaluation.comparison.samples import UserSample
from recfast.evaluation.evaluator import evaluate
from recfast.evaluation.external_models import Recommender
from recfast.evaluation.report import Report
from recfast.evaluation.reporting.tables import Table
from recfast.evaluation.tuning.tuner import Trial, Tuning, tune

__all__ = [
    "Comparison",
    "Interval",
    "Recommender",
    "Report",
    "Row",
    "Table",
    "Trial",
    "Tuning",
    "UserSample",
    "compare",
    "evaluate",
    "tune",
]

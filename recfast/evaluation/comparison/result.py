"""The result of `compare`, and its text, frame, JSON and HTML output."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from recfast.data.frames import to_frame
from recfast.errors import UnknownIdError
from recfast.evaluation.bootstrap import Interval
from recfast.evaluation.comparison.breakdowns import ITEM_GROUPS, USER_GROUPS
from recfast.evaluation.comparison.samples import UserSample
from recfast.evaluation.report import METRIC_LABELS, Report
from recfast.evaluation.reporting.charts import ModelSeries, render_charts
from recfast.evaluation.reporting.page import render_template
from recfast.evaluation.reporting.tables import Table, replace_control_characters
from recfast.runtime.atomic_file import PathLike, open_atomic


class Row(NamedTuple):
    """One model's results."""

    is_baseline: bool
    accuracy: Interval
    difference: Interval
    """The paired difference from the best baseline."""
    report: Report
    """All other metrics."""
    fit_seconds: float
    serve_seconds: float
    """The time to recommend for all evaluated users."""
    user_group_accuracy: dict[str, float]
    """The accuracy for cold, light and heavy users."""
    item_group_recall: dict[str, float]
    """The recall of new, tail and head items."""
    item_group_exposure: dict[str, float]
    """The fraction of the recommendations in each of those groups."""
    exposure: list[float]
    """The fraction of the recommendations in the most popular 0%, 1%, ... 100% of the catalogue."""
    model: Any
    """The model, fitted on `train`."""


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Mapping[str, Row]):
    """A mapping from model name to `Row`, in descending order of accuracy."""

    rows: dict[str, Row]
    metric: str
    k: int
    baseline: str
    """The most accurate baseline."""
    tied: list[str]
    """The most accurate model, and those that are not significantly worse."""
    beats_baseline: bool
    """Whether the most accurate model is significantly better than `baseline`, corrected for multiple comparisons."""
    repeats: str
    group_sizes: dict[str, int]
    """The counts of cold, light and heavy users, and of relevant pairs with a new, tail or head item."""
    longest_light: int
    """The maximum history size of a light user."""
    left_out: dict[str, str]
    """The reason for each skipped model, by name."""
    samples: list[UserSample]

    @property
    def winner(self) -> str | None:
        """The name of the model that is significantly better than every other, or None."""
        return self.tied[0] if len(self.tied) == 1 else None

    @property
    def label(self) -> str:
        """The metric's display name, such as "nDCG@10"."""
        return f"{METRIC_LABELS[self.metric]}@{self.k}"

    @property
    def verdict(self) -> str:
        """A sentence that names the best model, or the top models that do not differ significantly."""
        best, *others = self.tied
        values = f"{self[best].accuracy.value:.3f} vs. {self[self.baseline].accuracy.value:.3f}"
        if len(self) == 1:
            return f"Only {best} was evaluated."
        if not others:
            suffix = (
                "; no model outperforms this baseline" if best == self.baseline else f": {values} for {self.baseline}"
            )
            return f"{best} is significantly best on {self.label}{suffix}."
        names = "the models" if len(self.tied) == len(self) else f"{', '.join(self.tied[:-1])} and {self.tied[-1]}"
        tie = f"No statistically significant difference between {names} on {self.label}"
        if not self.beats_baseline:
            return f"{tie}, and none is significantly better than {self.baseline}."
        return f"{tie}; {best} is significantly better than {self.baseline}: {values}."

    def notes(self) -> list[str]:
        """Return sentences that describe the evaluated users, the relevance criteria and the skipped models."""
        report = self[self.baseline].report
        notes = [
            f"Every model is evaluated on the same {report.n_users:,} users; {report.n_left_out:,} other test users "
            f"have no relevant item. {self.group_sizes['cold']:,} of the evaluated users have no history."
        ]
        if report.min_rating is not None:
            notes.append(f"An item is relevant if it is rated {report.min_rating:.3g} or more.")
        if self.repeats == "allow":
            notes.append("Repeats can be relevant, and every recfast model may recommend them.")
        elif report.n_repeats_dropped:
            notes.append(f"{report.n_repeats_dropped:,} repeats of training items are excluded from the ground truth.")
        return notes + [f"{name} was skipped: {reason}." for name, reason in self.left_out.items()]

    def tables(self) -> list[Table]:
        """Return the main table, then the breakdowns by history size and by item popularity."""
        names = [f"{name}*" if row.is_baseline else name for name, row in self.items()]
        rows, sizes, k = list(self.values()), self.group_sizes, self.k

        def format_metric(name: str, format_spec: str) -> list[str | None]:
            return [_format_number(row.report.get(name, math.nan), format_spec) for row in rows]

        main = {
            "model": names,
            self.label: [_format_interval(row.accuracy, ".3f") for row in rows],
            f"vs. {self.baseline}": [
                None if name == self.baseline else _format_interval(self[name].difference, "+.3f") for name in self
            ],
            "RMSE": format_metric("rmse", ".3f"),
            "item coverage": format_metric(f"coverage@{k}", ".1%"),
            "user coverage": format_metric("user_coverage", ".0%"),
            "intra-list similarity": format_metric(f"intra_list_similarity@{k}", ".2f"),
            "novelty": format_metric(f"novelty@{k}", ".1f"),
            "fit s": [_format_number(row.fit_seconds, ".3f") for row in rows],
            "serve s": [_format_number(row.serve_seconds, ".3f") for row in rows],
        }
        users = {
            f"{group} ({sizes[group]:,})": [_format_number(row.user_group_accuracy[group], ".3f") for row in rows]
            for group in USER_GROUPS
        }
        recall = {
            f"{group} recall ({sizes[group]:,})": [_format_number(row.item_group_recall[group], ".1%") for row in rows]
            for group in ITEM_GROUPS
        }
        exposure = {
            f"{group} exposure": [_format_number(row.item_group_exposure[group], ".0%") for row in rows]
            for group in ITEM_GROUPS
        }
        captions = (
            "Accuracy with 95% confidence intervals. User coverage excludes fallback lists. * marks a baseline.",
            f"{self.label} by history size: cold users have 0 items, and light users up to {self.longest_light:,}.",
            "Recall and exposure (fraction of all recommendations) by item popularity: new items have no training "
            "events, and the head is the top 20% of the rest.",
        )
        columns: list[dict[str, Any]] = [main, {"model": names} | users, {"model": names} | recall | exposure]
        return [
            Table.from_columns({name: cells for name, cells in table_columns.items() if any(cells)}, caption)
            for table_columns, caption in zip(columns, captions, strict=True)
        ]

    def to_frame(self, backend: str | None = None) -> Any:
        """Return one row per model. `backend` is "pandas", "polars" or "pyarrow"; by default the first installed."""
        records = self._build_records()
        names = dict.fromkeys(name for record in records for name in record)
        return to_frame({name: np.array([record.get(name, math.nan) for record in records]) for name in names}, backend)

    def to_json(self) -> str:
        """Return the verdict, the counts and the rows of `to_frame` as JSON. It contains no user ids."""
        models = [
            {name: None if value != value else value for name, value in record.items()}
            for record in self._build_records()
        ]
        summary = {
            name: getattr(self, name) for name in ("verdict", "winner", "tied", "baseline", "metric", "k", "repeats")
        }
        counts = {
            "n_users": self[self.baseline].report.n_users,
            "group_sizes": self.group_sizes,
            "left_out": self.left_out,
        }
        return json.dumps(summary | counts | {"models": models}, indent=2)

    def to_html(self) -> str:
        """Return a self-contained HTML report with charts. It contains the ids and histories of a few sample users."""
        series = {
            name: ModelSeries(row.is_baseline, row.accuracy, row.report[f"coverage@{self.k}"], row.exposure)
            for name, row in self.items()
        }
        return render_template("report.html", comparison=self, **render_charts(series, self.label))

    def save_report(self, path: PathLike) -> None:
        """Write the output of `to_html` to `path` atomically."""
        page = self.to_html().encode(errors="replace")
        with open_atomic(path) as stream:
            stream.write(page)

    def __getitem__(self, name: str) -> Row:
        if name not in self.rows:
            raise UnknownIdError(f"the comparison has no model {name!r}; available models: {', '.join(self.rows)}")
        return self.rows[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return "\n\n".join(
            [
                *map(str, self.tables()),
                "\n".join(map(replace_control_characters, self.notes())),
                replace_control_characters(self.verdict),
            ]
        )

    def _repr_html_(self) -> str:
        return render_template("summary.html", comparison=self)

    def _build_records(self) -> list[dict[str, Any]]:
        records = []
        for name, row in self.items():
            record: dict[str, Any] = {"model": name, "is_baseline": row.is_baseline}
            for prefix, interval in (("accuracy", row.accuracy), ("difference", row.difference)):
                record |= {prefix: interval.value, f"{prefix}_low": interval.low, f"{prefix}_high": interval.high}
            record |= row.report.metrics | {"fit_seconds": row.fit_seconds, "serve_seconds": row.serve_seconds}
            for prefix, values in (
                ("accuracy", row.user_group_accuracy),
                ("found", row.item_group_recall),
                ("slots", row.item_group_exposure),
            ):
                record |= {f"{prefix}_{group}": value for group, value in values.items()}
            records.append(record)
        return records


def _format_number(value: float, format_spec: str) -> str | None:
    return None if math.isnan(value) else format(value, format_spec)


def _format_interval(interval: Interval, format_spec: str) -> str:
    bounds = "" if math.isnan(interval.low) else f" [{interval.low:{format_spec}}, {interval.high:{format_spec}}]"
    return f"{interval.value:{format_spec}}{bounds}"

"""The report's charts, as SVG images. Model names appear only in the HTML legend."""

import base64
import io
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from recfast.errors import import_optional
from recfast.evaluation.bootstrap import Interval

# Paul Tol's muted palette, which is colorblind-safe. Baselines are gray.
PALETTE = ("#332288", "#cc6677", "#117733", "#aa4499", "#44aa99", "#999933", "#882255", "#2f8fc4", "#c48f00")
BASELINE_COLOR = "#707070"
TICK_COLOR = "#444444"


class ModelSeries(NamedTuple):
    """The plotted values of one model."""

    is_baseline: bool
    accuracy: Interval
    item_coverage: float
    exposure: list[float]


def render_charts(series: Mapping[str, ModelSeries], metric_label: str) -> dict[str, Any]:
    """Return the color of each model in `series`, and the coverage and exposure charts as data URIs."""
    palette = itertools.cycle(PALETTE)
    colors = {name: BASELINE_COLOR if model.is_baseline else next(palette) for name, model in series.items()}
    coverage_axes, exposure_axes = (
        _create_axes("item coverage", metric_label),
        _create_axes("most popular items", "cumulative exposure"),
    )
    for rank, (name, model) in reversed(list(enumerate(series.items(), 1))):
        (value, low, high), color = model.accuracy, colors[name]
        coverage = 100 * model.item_coverage
        coverage_axes.plot([coverage] * 2, [low, high], color=color, alpha=0.45)
        _draw_numbered_marker(coverage_axes, coverage, value, rank, color)
        item_percents, exposure_percents = np.linspace(0, 100, len(model.exposure)), 100 * np.array(model.exposure)
        exposure_axes.plot(
            item_percents[1:], exposure_percents[1:], color=color, linestyle="--" if model.is_baseline else "-"
        )
        index = round(100 ** (rank / (len(series) + 1) * 0.8))  # staggered, so that markers do not overlap
        _draw_numbered_marker(exposure_axes, item_percents[index], exposure_percents[index], rank, color)
    coverage_axes.set(xlim=(0, None))
    exposure_axes.set(xscale="log", xlim=(1, 100), ylim=(0, 105), xticks=[1, 2, 5, 10, 20, 50, 100])
    exposure_axes.minorticks_off()
    for axis in (coverage_axes.xaxis, exposure_axes.xaxis, exposure_axes.yaxis):
        axis.set_major_formatter("{x:g}%")
    return {
        "colors": colors,
        "coverage_chart": _encode_data_uri(coverage_axes),
        "exposure_chart": _encode_data_uri(exposure_axes),
    }


def _create_axes(x_label: str, y_label: str) -> Any:
    figure = import_optional("matplotlib.figure", "matplotlib", "an HTML report").Figure(figsize=(5, 3.6))
    axes = figure.add_axes((0.14, 0.14, 0.81, 0.83), xlabel=x_label, ylabel=y_label, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(colors=TICK_COLOR, labelsize=9)
    axes.grid(color="#e8e8e8")
    return axes


def _draw_numbered_marker(axes: Any, x: float, y: float, rank: int, color: str) -> None:
    z_order = 10 + 2 / rank  # the more accurate model is on top
    axes.plot(x, y, "o", color=color, markersize=14, markeredgecolor="white", zorder=z_order, clip_on=False)
    axes.text(x, y, str(rank), color="white", size=8, ha="center", va="center_baseline", zorder=z_order + 1e-6)


def _encode_data_uri(axes: Any) -> str:
    image = io.BytesIO()
    axes.figure.savefig(image, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"

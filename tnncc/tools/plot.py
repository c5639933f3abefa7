"""Draws the report of `int8.compare_int8`."""

import importlib.util
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tnncc.errors import Error
from tnncc.files import write_files
from tnncc.tools.int8 import HISTOGRAM_STEPS, Usage

PLOTTED_FORMATS = (".png", ".svg", ".pdf")
_HISTOGRAMS = 4
_MOST_TICKS = 80


def require_matplotlib() -> None:
    if not importlib.util.find_spec("matplotlib"):
        raise Error("--plot needs matplotlib: run `pip install matplotlib`")


def plot_int8(report: Mapping[str, Any], usages: Mapping[str, Usage], path: Path) -> None:
    """The error by layer, above the histograms of the layers that hurt most."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    worst = [row for row in report["ranking"] if row["value"] in usages][:_HISTOGRAMS]
    with rc_context({"text.parse_math": False, "font.size": 9}):  # a $ in a layer's name is no formula
        figure = Figure(figsize=(13, 8), layout="constrained")
        grid = figure.add_gridspec(2, max(len(worst), 1), height_ratios=(3, 2))
        _by_layer(figure.add_subplot(grid[0, :]), report)
        for column, row in enumerate(worst):
            _histogram(figure.add_subplot(grid[1, column]), row, usages[row["value"]])
        file = io.BytesIO()
        figure.savefig(file, format=path.suffix[1:].lower())
    write_files({path: file.getvalue()})


def _name(row: Mapping[str, Any]) -> str:
    return ascii(row["layers"][0])[1:-1][-28:]


def _by_layer(axes: Any, report: Mapping[str, Any]) -> None:
    rows, shares = report["layers"], {row["value"]: row["share"] for row in report["ranking"]}
    bars = axes.twinx()
    bars.bar(range(len(rows)), [100 * shares.get(row["value"], 0) for row in rows], color="tab:orange", alpha=0.35)
    bars.set_ylabel("share of the outputs' noise, % (bars)")
    axes.plot([row["sqnr"] for row in rows], ".-", label="all channels")
    axes.plot([row["worst_channel_sqnr"] for row in rows], ".:", color="gray", label="worst channel")
    ticks = range(0, len(rows), len(rows) // _MOST_TICKS + 1)
    axes.set_xticks(ticks, [_name(rows[index]) for index in ticks], rotation=90)
    axes.set(ylabel="SQNR, dB", title=f"Int8 against float: {min(report['outputs'].values()):.1f} dB at the outputs")
    axes.legend()


def _histogram(axes: Any, row: Mapping[str, Any], usage: Usage) -> None:
    axes.stairs(np.log10(1 + usage.histogram), np.append(HISTOGRAM_STEPS, HISTOGRAM_STEPS[-1] + 1) - 0.5, fill=True)
    for bound in usage.bounds:
        axes.axvline(bound, color="tab:red", linestyle="--")
    shown = [*usage.bounds, *HISTOGRAM_STEPS[usage.histogram > 0]]
    axes.set(xlim=(min(shown) - 16, max(shown) + 16), title=f"{_name(row)}: {usage.clipped:.3%} clipped")
    axes.set(xlabel="float value in steps, with the thresholds", ylabel="log10 of the count")

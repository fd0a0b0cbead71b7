"""metrics.json and a report.html that needs no other file."""

import io
from pathlib import Path

import jinja2
import matplotlib
import msgspec
import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure

from liverecall.model.ranking import CUTOFFS, Estimate
from liverecall.replay.results import HEADLINE, Results, Slices

_TOWER_COLOURS = ("#0072b2", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#332288", "#882255", "#117733")
_BASELINE_COLOURS = {"popularity": "#8a8a8a", "co-visitation": "#e69f00", "vstan": "#a6761d"}


def write(results: Results, folder: Path) -> None:
    figures = results.as_json()
    (folder / "metrics.json").write_bytes(msgspec.json.format(msgspec.json.encode(figures)))
    by_cutoff = {name: [mine[f"hr@{cutoff}"] for cutoff in CUTOFFS] for name, mine in results.figures.items()}
    plots = {"Hit rate by list length": _plot([str(cutoff) for cutoff in CUTOFFS], by_cutoff, "HR")}
    plots |= {f"By {title}": _breakdown(results, slices) for title, slices in results.breakdowns.items()}
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    page = environment.get_template("report.html.j2").render(
        results=results, figures=figures, plots=plots, cutoffs=CUTOFFS, headline=HEADLINE
    )
    (folder / "report.html").write_text(page, encoding="utf-8")


def _breakdown(results: Results, slices: Slices) -> Markup:
    series = {name: [results.measure(name, "hr@20", chosen) for chosen in slices.values()] for name in results.figures}
    labels = [label if len(slices) > 8 else f"{label}\nn={chosen.sum():,}" for label, chosen in slices.items()]
    return _plot(labels, series, "HR@20")


def _plot(labels: list[str], series: dict[str, list[Estimate]], measure: str) -> Markup:
    figure = Figure(figsize=(6, 3.3), layout="constrained")
    axes, places, width = figure.subplots(), np.arange(len(labels)), 0.8 / len(series)
    for number, (name, estimates) in enumerate(series.items()):
        means, errors = np.array(estimates).T
        colour = _BASELINE_COLOURS.get(name, _TOWER_COLOURS[number % len(_TOWER_COLOURS)])
        if len(labels) > 8:
            axes.plot(places, means, color=colour, label=name)
            axes.fill_between(places, means - errors, means + errors, color=colour, alpha=0.2, linewidth=0)
        else:
            shifted = places + (number - (len(series) - 1) / 2) * width
            axes.bar(shifted, means, width, yerr=errors, color=colour, label=name, error_kw={"linewidth": 0.8})
    axes.set_xticks(places, labels, fontsize=8)
    axes.set(ylabel=measure, ylim=(0, min(axes.get_ylim()[1], 1)), axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e5e5e5")
    figure.legend(loc="outside upper center", ncols=min(len(series), 4), frameon=False, fontsize=9)
    svg = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return Markup(svg.getvalue()[svg.getvalue().index("<svg") :])  # holds no text from the log

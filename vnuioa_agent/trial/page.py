"""A trial's report as one HTML page, which needs no network and runs no script."""

import base64
import importlib.resources
import io
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
from matplotlib import figure, rc_context, ticker

from vnuioa_agent.model.errors import one_line
from vnuioa_agent.trial import wording
from vnuioa_agent.trial.fleet_trial import BOTH, CONTROL, TREATMENT

_COLOURS = {"better": "#1a7f37", "worse": "#cf222e", "unclear": "#57606a"}
_ARM_COLOURS = {CONTROL: "#57606a", TREATMENT: "#0969da", BOTH: "#0969da"}
_STYLE = {
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def render_page(document: Mapping[str, Any], notice: str = "") -> str:
    """Return the page. `notice` stands above everything else."""
    source = (importlib.resources.files(__package__) / "page.html").read_text("utf-8")
    template = jinja2.Template(
        source,
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda v: v if hasattr(v, "__html__") else one_line(v, 1 << 24),
    )
    relative = [r for r in document["outcomes"] if r["relative"] and r["change"] is not None]
    main = document["outcomes"][0]
    with rc_context(_STYLE):
        intervals = _intervals(relative) if relative else ""
        hosts = _hosts(main["by_host"], document["arms"]) if main["by_host"] else ""
    page: str = template.render(
        document=document, words=wording, notice=notice, intervals=intervals, hosts=hosts
    )
    return page


def _intervals(results: Sequence[Mapping[str, Any]]) -> str:
    drawing = figure.Figure((8, 0.9 + 0.45 * len(results)), layout="constrained")
    axes = drawing.subplots()
    for row, result in enumerate(results):
        colour = _COLOURS[result["finding"]]
        axes.plot([result["low"], result["high"]], [row, row], color=colour, linewidth=3)
        axes.plot(result["change"], row, "o", color=colour, markersize=9)
    names = [f"{one_line(r['label'], 40)}, {wording.GROUPS[r['group']]} guests" for r in results]
    axes.set_yticks(range(len(results)), names)
    axes.set(ylim=(len(results) - 0.5, -0.5), xlabel="Change caused by the treatment")
    return _picture(drawing)


def _hosts(changes: Mapping[str, float], arms: Mapping[str, str]) -> str:
    shown = sorted(set(arms.values()))
    drawing = figure.Figure((8, 0.8 + 0.8 * len(shown)), layout="constrained")
    axes = drawing.subplots()
    for row, arm in enumerate(shown):
        values = sorted(change for host, change in changes.items() if arms[host] == arm)
        # Neighbours go on different lines, so that their dots do not hide each other.
        heights = [row + (index % 5 - 2) / 10 for index in range(len(values))]
        axes.plot(values, heights, "o", color=_ARM_COLOURS[arm], alpha=0.6)
    axes.set_yticks(range(len(shown)), ["" if arm == BOTH else arm.capitalize() for arm in shown])
    what = "from the control to the treatment" if BOTH in shown else "since the baseline"
    axes.set(ylim=(len(shown) - 0.5, -0.5), xlabel=f"Change {what}")
    return _picture(drawing)


def _picture(drawing: figure.Figure) -> str:
    (axes,) = drawing.axes
    axes.axvline(0, color="black", linewidth=0.8)
    axes.xaxis.set_major_formatter(ticker.PercentFormatter(1))
    svg = io.BytesIO()
    drawing.savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"

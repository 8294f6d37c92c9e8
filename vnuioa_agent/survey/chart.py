"""Bar charts, with Matplotlib."""

import importlib.util
from collections.abc import Mapping
from pathlib import Path

from vnuioa_agent.model.errors import BadInput, one_line

_SUFFIXES = (".png", ".svg", ".pdf")


def check_chart(path: Path) -> None:
    """Raise BadInput now, rather than after a long survey, if the chart could not be drawn."""
    if path.suffix.lower() not in _SUFFIXES:
        raise BadInput(f"a chart's name must end in one of {', '.join(_SUFFIXES)}")
    if path.exists() or path.is_symlink():
        raise BadInput(f"{path} exists, and a chart is only written to a new file")
    if not path.parent.is_dir():
        raise BadInput(f"there is no directory {path.parent}")
    if not importlib.util.find_spec("matplotlib"):
        raise BadInput("a chart needs Matplotlib; install vnuioa with its 'chart' extra")


def draw_bars(
    path: Path, title: str, unit: str, groups: Mapping[str, Mapping[str, tuple[float, float]]]
) -> None:
    """Draw a group of bars for each key. Each bar is a value, and the length of its whisker."""
    check_chart(path)
    from matplotlib import colormaps, figure, rc_context

    series = list(dict.fromkeys(name for bars in groups.values() for name in bars))
    height = 1.5 + 0.16 * len(groups) * (len(series) + 1)
    with rc_context({"text.parse_math": False, "svg.fonttype": "none"}):
        drawing = figure.Figure((8, min(height, 150)), layout="constrained")
        axes, step = drawing.subplots(), 1 / (len(series) + 1)
        colours = colormaps["tab10" if len(series) <= 10 else "tab20"]
        for number, name in enumerate(series):
            bars = {row: each[name] for row, each in enumerate(groups.values()) if name in each}
            values, whiskers = zip(*bars.values(), strict=True)
            at = [row + step * (number - (len(series) - 1) / 2) for row in bars]
            colour = colours(number % colours.N)
            axes.barh(at, values, step, xerr=whiskers, label=one_line(name), color=colour)
        axes.set_yticks(range(len(groups)), list(map(one_line, groups)))
        axes.set(title=one_line(title), xlabel=one_line(unit), ylim=(len(groups) - 0.5, -0.5))
        axes.axvline(0, color="black", linewidth=0.8)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
        with path.open("xb") as file:
            drawing.savefig(file, format=path.suffix.lower()[1:])

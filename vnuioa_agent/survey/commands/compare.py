"""`vnuioa survey compare`."""

import argparse
import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from vnuioa_agent.cli.base import DocumentCommand
from vnuioa_agent.cli.output.tables import paragraph, table
from vnuioa_agent.model.errors import BadInput, one_line
from vnuioa_agent.survey.chart import draw_bars
from vnuioa_agent.survey.commands.base import add_chart_argument, figure_text
from vnuioa_agent.survey.results import Results
from vnuioa_agent.survey.verdict import judge, mean_and_error


class SurveyCompare(DocumentCommand):
    """Set saved surveys side by side, such as bare metal's, a guest's and a nested guest's."""

    examples = ("vnuioa survey compare metal.json guest.json --chart both.png",)

    def get_parser(self, prog_name: str) -> Any:
        """Add this command's arguments."""
        parser = super().get_parser(prog_name)
        parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="a saved survey")
        add_chart_argument(parser)
        return parser

    def document(self, args: argparse.Namespace) -> Mapping[str, Any]:
        """Take each survey's figures in each case's best place."""
        surveys = [Results.load(path) for path in args.files]
        kinds = {f"{each.kind} in {each.unit}" for each in surveys}
        if len(kinds) > 1:
            raise BadInput(f"these measure different things: {', '.join(sorted(kinds))}")
        labels = [one_line(each.label, 30) for each in surveys]
        runs: list[dict[str, Any]] = [
            {
                "label": label if labels.count(label) == 1 else f"{label} ({number})",
                "finished": each.finished,
                "best": {case: _best(each, case) for case in each.figures if each.figures[case]},
                "verdict": dataclasses.asdict(judge(each)),
            }
            for number, (label, each) in enumerate(zip(labels, surveys, strict=True), 1)
        ]
        cases = list(dict.fromkeys(case for run in runs for case in run["best"]))
        if args.chart and cases:
            bars = {
                case: {
                    r["label"]: mean_and_error(r["best"][case]) for r in runs if case in r["best"]
                }
                for case in cases
            }
            draw_bars(args.chart, f"{surveys[0].kind}, in the best place", surveys[0].unit, bars)
        return {"kind": surveys[0].kind, "unit": surveys[0].unit, "cases": cases, "runs": runs}

    def render(self, document: Mapping[str, Any]) -> Iterable[str]:
        """Show the figures, each beside its share of the first survey's, and then each verdict."""
        runs = document["runs"]

        def cell(run: Mapping[str, Any], case: str) -> str | None:
            own, first = run["best"].get(case), runs[0]["best"].get(case)
            if not (own and first) or run is runs[0]:
                return own and figure_text(own)
            ratio = mean_and_error(own)[0] / mean_and_error(first)[0]
            return f"{figure_text(own)} (x{float(f'{ratio:.3g}'):g})"

        rows = ([case, *(cell(run, case) for run in runs)] for case in document["cases"])
        header = [f"Best place, {one_line(document['unit'])}", *(run["label"] for run in runs)]
        yield table(header, rows)
        yield "\n".join(
            paragraph(
                f"{r['label']}{'' if r['finished'] else ', interrupted'}: {r['verdict']['text']}"
            )
            for r in runs
        )


def _best(results: Results, case: str) -> list[float]:
    choose = max if results.higher_is_better else min
    return choose(results.figures[case].values(), key=mean_and_error)

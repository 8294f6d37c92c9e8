"""`vnuioa trial report`."""

import argparse
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from vnuioa_agent.cli.output.tables import paragraph, table
from vnuioa_agent.model.errors import BadInput
from vnuioa_agent.trial import wording
from vnuioa_agent.trial.commands import base


class TrialReport(base.TrialCommand):
    """Say what the latest trial shows: each outcome's change, what it cost, and a verdict. It is
    safe to look before the end, when the intervals are wider."""

    examples = (
        "vnuioa trial report --html report.html",
        "vnuioa trial report --outcome-file latency.csv --outcome-name 'Response time'",
        "vnuioa trial report --prometheus http://localhost:9090 --query 'app_latency_seconds'",
    )

    def get_parser(self, prog_name: str) -> Any:
        """Add this command's arguments."""
        parser = super().get_parser(prog_name)
        parser.add_argument("--html", type=Path, metavar="FILE", help="also write this new page")
        own = parser.add_argument_group("an outcome of your own")
        source = own.add_mutually_exclusive_group()
        source.add_argument(
            "--outcome-file",
            type=Path,
            metavar="FILE",
            help="CSV with the columns guest,time,value",
        )
        source.add_argument("--prometheus", metavar="URL", help="the server to ask for --query")
        own.add_argument("--query", help="PromQL that gives a series for each guest")
        own.add_argument(
            "--guest-label", default="uuid", metavar="LABEL", help="in that query (default: uuid)"
        )
        own.add_argument("--outcome-name", default="Your own outcome", metavar="TEXT")
        own.add_argument("--higher-is-better", action="store_true")
        return parser

    def document(self, args: argparse.Namespace) -> Mapping[str, Any]:
        """Fetch the hosts' sums, and compare the arms."""
        base.need_statistics()
        from vnuioa_agent.trial import analysis, figures, outcome_file, own_outcome

        if bool(args.prometheus) != bool(args.query):
            raise BadInput("--prometheus and --query go together")
        if args.html and args.html.exists():
            raise BadInput(f"{args.html} exists, and a report is only written to a new file")
        trial, answered, _ = base.find_trial(args)
        now = time.time()
        answers, _ = base.ask(
            args, [h for h in answered if "switches" in answered[h]], "trial_figures"
        )
        if trial.schedule:
            found = figures.of_switchback(answers)
        else:  # An agent of the last release has only its timeline.
            edges = [trial.baseline_from, trial.start, min(now, trial.until)]
            older = [host for host in answered if "switches" not in answered[host]]
            answers |= base.ask(args, older, "sums", edges=edges)[0]
            found = figures.between_hosts(figures.periods_in(answers), trial.arms, answers)
        own, unknown = None, list[str]()
        if args.outcome_file or args.query:
            if args.query:
                source = args.prometheus, args.query, args.guest_label, trial, now
                points = own_outcome.query_prometheus(*source)
            else:
                points = outcome_file.read_csv(args.outcome_file, trial.baseline_from, trial.until)
            found, own, unknown = own_outcome.with_own_outcome(
                trial, found, points, args.outcome_name, args.higher_is_better
            )
        document = {**analysis.analyse(trial, found, now, own), "unknown_guests": unknown}
        if args.outcome_file:
            document["local_zone"] = time.strftime("%Z", time.localtime(trial.start))
        if args.html:
            from vnuioa_agent.trial.page import render_page  # Matplotlib is slow to import.

            page = render_page(document)
            with args.html.open("x", encoding="utf-8") as file:
                file.write(page)
        return document

    def render(self, document: Mapping[str, Any]) -> Iterable[str]:
        """Give the verdict first."""
        yield paragraph(document["verdict"]["text"])
        yield base.describe(document)
        yield table(wording.OUTCOME_HEADER, wording.outcome_rows(document), wrap=20)
        if settling := list(wording.outcome_rows(document, with_settling=True)):
            yield f"{wording.WITH_SETTLING}\n{table(wording.OUTCOME_HEADER, settling, wrap=20)}"
        yield table(wording.LOCALITY_HEADER, wording.locality_rows(document))
        yield table(wording.COST_HEADER, wording.cost_rows(document))
        yield from base.paragraphs(wording.notes(document))

"""What the surveys that measure share: their guards, their progress, their file and their table."""

import abc
import argparse
import contextlib
import dataclasses
import datetime
import platform
import signal
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from oslo_config import cfg

from vnuioa_agent.cli.base import DocumentCommand, whole
from vnuioa_agent.cli.output.tables import paragraph, table
from vnuioa_agent.conf import load
from vnuioa_agent.conf.machine import add_config_argument, build_machine
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.model.errors import BadInput, Error, one_line
from vnuioa_agent.survey import rounds
from vnuioa_agent.survey.chart import check_chart, draw_bars
from vnuioa_agent.survey.results import Results, claim, number_text
from vnuioa_agent.survey.verdict import judge, mean_and_error

_INTERRUPTED = 130
# With more figures than this, the table gives only each case's best and worst place.
_MOST_ROWS = 40


def add_chart_argument(parser: Any) -> None:
    """Let a command draw its figures."""
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw a new .png, .svg or .pdf")


def figure_text(figures: list[float]) -> str:
    """Return a mean, with its standard error unless there was only one run."""
    mean, error = mean_and_error(figures)
    return number_text(mean) + (f" +-{error / mean:.0%}" if len(figures) > 1 else "")


class SurveyCommand(DocumentCommand):
    """A survey of one kind."""

    kind: str
    least_rounds: int

    def get_parser(self, prog_name: str) -> Any:
        """Add the arguments of every survey."""
        parser, least = add_config_argument(super().get_parser(prog_name)), self.least_rounds
        add, count = parser.add_argument, whole(1, 1000)
        add("--output", type=Path, metavar="FILE", help="a new file (default: named by the time)")
        add(
            "--label",
            default=platform.node(),
            help="its name in a comparison (default: the host's)",
        )
        add("--rounds", type=count, default=least, help=f"the fewest rounds (default: {least})")
        add("--max-rounds", type=count, help="the most, if not stable (default: three times that)")
        add("--force", action="store_true", help="run although other guests are running")
        add_chart_argument(parser)
        return parser

    @abc.abstractmethod
    def prepare(
        self, args: argparse.Namespace, conf: cfg.ConfigOpts, machine: Machine, results: Results
    ) -> contextlib.AbstractContextManager[rounds.Experiment]:
        """Check what can be checked, describe the survey in its results, and yield it."""

    def refuse_beside_guests(
        self, args: argparse.Namespace, machine: Machine, but: str = ""
    ) -> None:
        """Other guests would suffer from a survey, and spoil it."""
        try:
            others = [] if args.force else set(machine.protected.running_names()) - {but}
        except PermissionError:
            raise Error("cannot tell whether guests are running; run this as root") from None
        if others:
            raise BadInput(
                f"other guests are running here ({len(others)}); drain the host, or give --force"
            )

    def document(self, args: argparse.Namespace) -> Mapping[str, Any]:
        """Measure, and save after each figure."""
        now, most = datetime.datetime.now(datetime.timezone.utc), args.max_rounds or 3 * args.rounds
        path = args.output or Path(f"survey-{self.kind}-{now:%Y%m%dT%H%M%S}.json")
        if most < args.rounds:
            raise BadInput(f"--max-rounds must be at least --rounds, which is {args.rounds}")
        if args.chart:
            check_chart(args.chart)
        conf = load.agent_conf(args.config_file)
        machine = build_machine(conf)
        about = {"time": f"{now:%Y-%m-%dT%H:%M:%SZ}", "kernel": platform.release()}
        results = Results(
            self.kind, args.label, "", about={**about, "topology": machine.topology().as_json()}
        )
        with self.prepare(args, conf, machine, results) as experiment:
            claim(path)
            self._measure(experiment, results, path, (args.rounds, most))
        if args.chart and results.figures:
            bars = {
                c: {p: mean_and_error(by[p]) for p in sorted(by)}
                for c, by in results.figures.items()
            }
            draw_bars(args.chart, f"{results.label}: {self.kind}", results.unit, bars)
        verdict = dataclasses.asdict(judge(results))
        unstable = [case for case in results.figures if not rounds.is_stable(results, case)]
        return {
            **results.as_json(),
            "unstable": unstable,
            "verdict": verdict,
            "saved_to": str(path),
        }

    def exit_status(self, document: Mapping[str, Any]) -> int:
        """Tell of an interruption."""
        return 0 if document["finished"] else _INTERRUPTED

    def render(self, document: Mapping[str, Any]) -> Iterable[str]:
        """Show the figures, then the verdict."""
        figures, rows = document["figures"], []
        brief = sum(map(len, figures.values())) > _MOST_ROWS
        for case, by_place in figures.items():
            ranked = sorted(
                by_place,
                key=lambda p: mean_and_error(by_place[p]),
                reverse=document["higher_is_better"],
            )
            for place in dict.fromkeys((ranked[0], ranked[-1])) if brief else ranked:
                name = place + " *" * (place == document["near"] and self.kind != "guest")
                rows.append([case, name, figure_text(by_place[place]), len(by_place[place])])
        lines = [table(["Case", "Place", one_line(document["unit"]), "Rounds"], rows)]
        lines += ["* is beside the device."] * any("*" in str(row[1]) for row in rows)
        lines += (paragraph(f"Skipped {case}: {why}.") for case, why in document["skipped"].items())
        if document["unstable"]:
            lines.append(f"Cases that were not yet stable: {len(document['unstable'])}.")
        yield "\n".join(lines)
        yield paragraph(document["verdict"]["text"])
        ending = "Saved" if document["finished"] else "Interrupted. What had finished is saved"
        yield f"{ending} in {one_line(document['saved_to'])}."

    def _measure(
        self, experiment: rounds.Experiment, results: Results, path: Path, limits: tuple[int, int]
    ) -> None:
        def on_figure(news: str) -> None:
            results.save(path)
            print(one_line(news), file=self.app.stderr, flush=True)

        runs = len(experiment.cases) * len(experiment.places)
        least, most = (rounds.duration(count * runs * experiment.seconds) for count in limits)
        on_figure(
            f"{runs} runs a round, for about {least} and at most {most}. Ctrl-C loses only one run."
        )
        endings = {signal.SIGTERM, signal.SIGHUP}
        ignored = {n for n in endings if signal.getsignal(n) is signal.SIG_IGN}  # As by nohup.
        handlers = {n: signal.signal(n, signal.default_int_handler) for n in endings - ignored}
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, ignored)  # Or iperf3 would catch them.
        try:
            rounds.run(experiment, results, limits, on_figure)
        except KeyboardInterrupt:
            pass
        except (Error, OSError) as error:
            if results.figures:
                raise Error(f"{error}; what had finished is in {path}") from None
            path.unlink()
            raise
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        results.save(path)

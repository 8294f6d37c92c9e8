"""All the hosts' figures, as one table of each guest's changes and the sums of each arm."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import pandas

from vnuioa_agent.model.spans import KnownGuest
from vnuioa_agent.trial import outcomes
from vnuioa_agent.trial.fleet_trial import ARMS, TREATMENT
from vnuioa_agent.trial.part_file import arm_in
from vnuioa_agent.trial.periods import Period


@dataclasses.dataclass(frozen=True)
class Figures:
    """`changes` has `outcomes.COLUMNS`, and each row's `host`, `pair` and `dose`.

    The dose is the change in treatment from the earlier period to the later. That is 1 or -1 in a
    switchback, and 1 or 0 between hosts, which have one pair each.

    `periods` has two for each host: its time in each arm, or else its baseline and its trial.
    `whole` and `settled` have the hosts' periods in each arm, with the settling time and without.
    """

    switchback: bool
    changes: pandas.DataFrame
    periods: Mapping[str, Sequence[Period]]
    whole: Mapping[str, Sequence[Period]]
    settled: Mapping[str, Sequence[Period]]
    names: Mapping[str, KnownGuest]


def dose_of(coin: str) -> int:
    """Return the dose of a switchback's pair."""
    return 1 if arm_in(coin, 1) == TREATMENT else -1


def of_switchback(answers: Mapping[str, Any]) -> Figures:
    """Read each host's answer to `trial_figures` or `pairs`."""
    tables = []
    for host, answer in answers.items():
        table = pandas.DataFrame(answer["changes"], columns=answer["columns"])
        doses = list(map(dose_of, answer["coins"]))
        tables.append(table.assign(host=host, dose=[doses[pair] for pair in table["pair"]]))
    periods, settled = periods_in(answers), periods_in(answers, "settled")
    by_arm = (
        {arm: [each[n] for each in part.values()] for n, arm in enumerate(ARMS)}
        for part in (periods, settled)
    )
    return Figures(True, _joined(tables), periods, next(by_arm), next(by_arm), _names(answers))


def between_hosts(
    periods: Mapping[str, Sequence[Period]],
    arms: Mapping[str, str],
    answers: Mapping[str, Any] | None = None,
) -> Figures:
    """Compare each host's second period with its first. `answers` have the guests' names."""
    tables = [
        pandas.DataFrame(outcomes.changes(each[0], each, each), columns=outcomes.COLUMNS).assign(
            host=host, pair=0, dose=int(arms[host] == TREATMENT)
        )
        for host, each in periods.items()
    ]
    by_arm = {arm: [each[1] for h, each in periods.items() if arms[h] == arm] for arm in ARMS}
    return Figures(False, _joined(tables), periods, by_arm, by_arm, _names(answers or {}))


def periods_in(answers: Mapping[str, Any], key: str = "periods") -> dict[str, list[Period]]:
    """Return the periods in each host's answer."""
    return {host: list(map(Period.from_json, answer[key])) for host, answer in answers.items()}


def _joined(tables: Sequence[pandas.DataFrame]) -> pandas.DataFrame:
    types = dict.fromkeys((*outcomes.COLUMNS, "pair", "dose"), "float64")
    types |= {"host": "category", "uuid": "category", "io": "bool"}
    tables = [table for table in tables if len(table)] or [pandas.DataFrame(columns=list(types))]
    return pandas.concat(tables, ignore_index=True).astype(types)


def _names(answers: Mapping[str, Any]) -> dict[str, KnownGuest]:
    return {
        guest["uuid"]: KnownGuest(*(guest[name] for name in KnownGuest.__dataclass_fields__))
        for answer in answers.values()
        for guest in answer["guests"]
    }

"""A trial's report: each outcome's change, what the trial cost, and a verdict."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from vnuioa_agent.model.spans import GuestSpan, KnownGuest, utc_text
from vnuioa_agent.trial import design
from vnuioa_agent.trial.estimate import LEAST_HOSTS_IN_AN_ARM, Estimate, estimate
from vnuioa_agent.trial.fleet_trial import ARMS, TREATMENT, FleetTrial
from vnuioa_agent.trial.outcomes import (
    CPU_PER_REQUEST,
    OUTCOMES,
    WAITING,
    HostChange,
    Outcome,
    host_change,
)
from vnuioa_agent.trial.periods import Period, does_io

FORMAT = 1
# Each look before the end is another chance of a false alarm. Asking this much of those looks
# (the Haybittle-Peto rule) leaves the last one its usual confidence.
EARLY_CONFIDENCE = 0.999
_MOST_GUESTS = 10
_SMALL_EFFECT, _MOST_PASSES = 0.1, 10

# Each host's baseline, and its time in the trial.
Hosts = Mapping[str, Sequence[Period]]


def analyse(
    trial: FleetTrial,
    hosts: Hosts,
    now: float,
    names: Mapping[str, KnownGuest],
    own: Outcome | None = None,
) -> dict[str, Any]:
    """Return the document of `vnuioa trial report`. A host that is not in `hosts` is missing."""
    state = trial.state(now)
    confidence = confidence_when(state)
    results = [
        compare(outcome, io_only, hosts, trial.arms, confidence)
        for outcome in (*OUTCOMES, *filter(None, [own]))
        for io_only in (True, False)
    ]
    arms = {arm: [p for host, p in hosts.items() if trial.arms[host] == arm] for arm in ARMS}
    return {
        "format": FORMAT,
        **summary(trial, now),
        "confidence": confidence,
        "verdict": _verdict(results, state),
        "outcomes": results,
        "costs": {arm: _costs([during for _, during in each]) for arm, each in arms.items()},
        "compared_cpu_share": _compared_share(hosts),
        "missing": sorted(trial.arms.keys() - hosts.keys()),
        "busiest_guests": _busiest(hosts, trial.arms, names),
    }


def summary(trial: FleetTrial, now: float) -> dict[str, Any]:
    """Return the fields that all of the trial's commands print."""
    return {
        "id": trial.id,
        "state": trial.state(now),
        "baseline_from": utc_text(trial.baseline_from),
        "start": utc_text(trial.start),
        "end": utc_text(trial.until),
        "days_run": round((min(now, trial.until) - trial.start) / 86400, 2),
        "options": trial.options,
        "arms": trial.arms,
        "detectable": trial.detectable,
    }


def confidence_when(state: str) -> float:
    """A trial that was stopped early may have been stopped because of how it looked."""
    return design.CONFIDENCE if state == "finished" else EARLY_CONFIDENCE


def compare(
    outcome: Outcome, io_only: bool, hosts: Hosts, arms: Mapping[str, str], confidence: float
) -> dict[str, Any]:
    """Return one outcome's change: as a share if it is relative, and else in its own unit."""
    result, changes = _estimated(outcome, io_only, hosts, arms)

    def shown(value: float) -> float:
        return round(math.expm1(value) if outcome.relative else value, 6)

    change = low = high = finding = None
    if result:
        change, low, high = map(shown, (result.effect, *result.interval(confidence)))
        if low > 0 or high < 0:
            finding = "better" if (low > 0) == outcome.higher_is_better else "worse"
    return {
        "name": outcome.name,
        "label": outcome.label,
        "group": "io" if io_only else "all",
        "relative": outcome.relative,
        "hosts": len(changes),
        "guests": sum(each.guests for each in changes.values()),
        "change": change,
        "low": low,
        "high": high,
        "finding": finding or "unclear",
        "by_host": {host: shown(each.change) for host, each in changes.items()},
    }


def _estimated(
    outcome: Outcome, io_only: bool, hosts: Hosts, arms: Mapping[str, str]
) -> tuple[Estimate | None, dict[str, HostChange]]:
    """This is Huber's estimate. The limit on one guest's change must not cut a large effect short,
    so that effect is taken off the treated guests, and what is left is estimated again.
    """
    found = 0.0
    for _ in range(_MOST_PASSES):
        shifts = {host: found * (arms[host] == TREATMENT) for host in hosts}
        each = ((h, host_change(outcome, p[0], p[1], io_only, shifts[h])) for h, p in hosts.items())
        changes = {host: change for host, change in each if change}
        if not (rest := estimate(changes, arms)):
            return None, changes
        found += rest.effect
        if abs(rest.effect) < _SMALL_EFFECT or not outcome.relative:
            break
    assert rest is not None
    whole = {h: change._replace(change=change.change + shifts[h]) for h, change in changes.items()}
    return rest._replace(effect=found), whole


def _verdict(results: Sequence[Mapping[str, Any]], state: str) -> dict[str, str]:
    """One outcome decides, since among many some would differ by chance. Waiting can only warn."""
    by_key = {(result["name"], result["group"]): result for result in results}
    main, waiting = by_key[CPU_PER_REQUEST.name, "io"], by_key[WAITING.name, "all"]
    answer, sentences = main["finding"], list(_main_sentences(main, state))
    if waiting["finding"] == "worse":
        answer = "mixed" if answer == "better" else answer
        sentences.append(f"Guests waited for a CPU {waiting['change']:.2%} more of the time.")
    return {"answer": answer, "text": " ".join(sentences)}


def _main_sentences(main: Mapping[str, Any], state: str) -> Iterator[str]:
    cannot = "Cannot tell yet." if state == "running" else "Cannot tell."
    if main["change"] is None:
        yield cannot
        yield (
            f"Each arm needs at least {LEAST_HOSTS_IN_AN_ARM} hosts with I/O guests that ran both "
            "before the trial and in it."
        )
        return
    bounds = f"between {main['low']:+.1%} and {main['high']:+.1%}"
    if main["finding"] == "unclear":
        yield f"{cannot} The change in I/O guests' CPU time for each request is {bounds}."
    else:
        amount = f"{abs(main['change']):.1%} {'less' if main['change'] < 0 else 'more'}"
        yield f"The {TREATMENT} is {main['finding']}."
        yield f"I/O guests used {amount} CPU time for each request ({bounds})."


def _costs(periods: Sequence[Period]) -> dict[str, Any]:
    total = GuestSpan()
    for period in periods:
        for span in period.guests.values():
            total.add(span)
    host_ms = sum(period.ms for period in periods)
    return {
        "hosts": len(periods),
        "host_days": round(host_ms / 86_400_000, 2),
        "enforcing_share": round(sum(p.enforcing_ms for p in periods) / (host_ms or 1), 4),
        "copied_gib": round(total.copied_mib / 1024, 1),
        "leased_share": round(total.leased_ms / (total.ms or 1), 4),
        "leased_wait_s": round(total.leased_wait_ms / 1000),
        "starved": round(total.starved),
    }


def _compared_share(hosts: Hosts) -> float:
    """Return the share of the trial's CPU time that guests with a baseline used."""
    used = [
        (span.cpu_ms, uuid in before.guests)
        for before, during in hosts.values()
        for uuid, span in during.guests.items()
    ]
    return round(sum(ms for ms, known in used if known) / (sum(ms for ms, _ in used) or 1), 4)


def _busiest(
    hosts: Hosts, arms: Mapping[str, str], names: Mapping[str, KnownGuest]
) -> list[dict[str, Any]]:
    guests = [
        (span.cpu_ms, host, uuid)
        for host, (before, during) in hosts.items()
        for uuid, span in during.guests.items()
        if span.ms and uuid in before.guests and does_io(before.guests[uuid])
    ]
    return [
        {
            **vars(names[uuid]),
            "host": host,
            "arm": arms[host],
            "before": hosts[host][0].guests[uuid].figures(),
            "during": hosts[host][1].guests[uuid].figures(),
        }
        for _, host, uuid in sorted(guests, reverse=True)[:_MOST_GUESTS]
    ]

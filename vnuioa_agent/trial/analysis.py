"""A trial's report: each outcome's change, what the trial cost, and a verdict."""

import collections
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from vnuioa_agent.model.spans import GuestSpan
from vnuioa_agent.trial import design
from vnuioa_agent.trial.estimate import Estimate, Sample, estimate, sample_of
from vnuioa_agent.trial.figures import Figures
from vnuioa_agent.trial.fleet_trial import ARMS, LEAST_UNITS, TREATMENT, FleetTrial
from vnuioa_agent.trial.outcomes import CPU_PER_REQUEST, OUTCOMES, WAITING, WHOLE, Outcome
from vnuioa_agent.trial.periods import Period, does_io
from vnuioa_agent.trial.summary import summary

FORMAT = 1
# Each look before the end is another chance of a false alarm. Asking this much of those looks
# (the Haybittle-Peto rule) leaves the last one its usual confidence.
EARLY_CONFIDENCE = 0.999
_MOST_GUESTS = 10


def analyse(
    trial: FleetTrial, figures: Figures, now: float, own: Outcome | None = None
) -> dict[str, Any]:
    """Return the document of `vnuioa trial report`. A host that has no figures is missing."""
    state = trial.state(now)
    confidence = confidence_when(state)
    results = [
        _compare(figures, outcome, io_only, confidence)
        for outcome in (*OUTCOMES, *filter(None, [own]))
        for io_only in (True, False)
    ]
    return {
        "format": FORMAT,
        **summary(trial, now),
        "confidence": confidence,
        "verdict": _verdict(results, state, figures.switchback),
        "outcomes": results,
        "locality": {arm: _locality(figures.settled[arm]) for arm in ARMS},
        "costs": {arm: _costs(figures.whole[arm]) for arm in ARMS},
        "compared_cpu_share": _compared_share(figures),
        "missing": sorted(trial.arms.keys() - figures.periods.keys()),
        "busiest_guests": _busiest(figures, trial.arms),
    }


def confidence_when(state: str) -> float:
    """A trial that was stopped early may have been stopped because of how it looked."""
    return design.CONFIDENCE if state == "finished" else EARLY_CONFIDENCE


def finding_of(result: Estimate | None, outcome: Outcome, confidence: float) -> dict[str, Any]:
    """Return a change and its interval: as shares if they are relative, and else in their unit."""
    change = low = high = finding = None
    if result:
        change, low, high = (
            _shown(outcome, v) for v in (result.effect, *result.interval(confidence))
        )
        if low > 0 or high < 0:
            finding = "better" if (low > 0) == outcome.higher_is_better else "worse"
    return {"change": change, "low": low, "high": high, "finding": finding or "unclear"}


def _shown(outcome: Outcome, value: float) -> float:
    return round(math.expm1(value) if outcome.relative else value, 6)


def _compare(
    figures: Figures, outcome: Outcome, io_only: bool, confidence: float
) -> dict[str, Any]:
    sample, with_settling = sample_of(figures, outcome, io_only), None
    result = estimate(sample)
    if figures.switchback:
        whole = estimate(sample_of(figures, outcome, io_only, WHOLE))
        with_settling = finding_of(whole, outcome, confidence)
    by_host = _by_host(sample, result.effect if result else 0)
    return {
        "name": outcome.name,
        "label": outcome.label,
        "group": "io" if io_only else "all",
        "relative": outcome.relative,
        "hosts": len(by_host),
        "guests": sample.guests,
        **finding_of(result, outcome, confidence),
        "with_settling": with_settling,
        "by_host": {host: _shown(outcome, change) for host, change in by_host.items()},
    }


def _by_host(sample: Sample, effect: float) -> dict[str, float]:
    """Return each host's mean change towards the treatment, or else since its baseline."""
    sums: dict[str, list[float]] = collections.defaultdict(lambda: [0, 0])
    units = sample.units, sample.unit_changes(effect), sample.dose, sample.weight
    for (host, _), change, dose, weight in zip(*units, strict=True):
        sums[host][0] += weight * change * (dose or 1)
        sums[host][1] += weight
    return {host: float(total / weight) for host, (total, weight) in sums.items()}


def _verdict(results: Sequence[Mapping[str, Any]], state: str, switchback: bool) -> dict[str, str]:
    """One outcome decides, since among many some would differ by chance. Others can only warn."""
    by_key = {(result["name"], result["group"]): result for result in results}
    main, waiting = by_key[CPU_PER_REQUEST.name, "io"], by_key[WAITING.name, "all"]
    warnings = []
    if (whole := main["with_settling"]) and whole["finding"] == "worse" != main["finding"]:
        warnings.append(f"With the settling time left in, they used {whole['change']:.1%} more.")
    if (waited := waiting["with_settling"] or waiting)["finding"] == "worse":
        warnings.append(f"Guests waited for a CPU {waited['change']:.2%} more of the time.")
    answer = "mixed" if warnings and main["finding"] == "better" else main["finding"]
    return {"answer": answer, "text": " ".join([*_sentences(main, state, switchback), *warnings])}


def _sentences(main: Mapping[str, Any], state: str, switchback: bool) -> Iterator[str]:
    cannot = "Cannot tell yet." if state == "running" else "Cannot tell."
    if main["change"] is None:
        yield cannot
        yield (
            f"Each order of the arms needs at least {LEAST_UNITS} pairs of periods with I/O guests."
            if switchback
            else f"Each arm needs at least {LEAST_UNITS} hosts with I/O guests that ran both "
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


def _total(spans: Iterable[GuestSpan]) -> GuestSpan:
    total = GuestSpan()
    for span in spans:
        total.add(span)
    return total


def _locality(periods: Sequence[Period]) -> dict[str, float | None]:
    """Return how the I/O guests sat."""
    means = _total(s for period in periods for s in period.guests.values() if does_io(s)).figures()
    return {name: means[name] for name in ("a_m", "a_n", "a_b")}


def _costs(periods: Sequence[Period]) -> dict[str, Any]:
    total = _total(span for period in periods for span in period.guests.values())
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


def _compared_share(figures: Figures) -> float:
    """Return the share of the trial's CPU time that guests with something to compare used."""
    compared = _guests_in(figures.changes)
    used = [
        (span.cpu_ms, (host, uuid) in compared)
        for host, periods in figures.periods.items()
        for period in periods[not figures.switchback :]
        for uuid, span in period.guests.items()
    ]
    return round(sum(ms for ms, known in used if known) / (sum(ms for ms, _ in used) or 1), 4)


def _busiest(figures: Figures, arms: Mapping[str, str]) -> list[dict[str, Any]]:
    io_guests = _guests_in(figures.changes[figures.changes["io"]])
    ranked = ((figures.periods[h][1].guests[uuid].cpu_ms, h, uuid) for h, uuid in io_guests)
    keys = ARMS if figures.switchback else ("before", "during")
    return [
        {
            **vars(figures.names[uuid]),
            "host": host,
            "arm": arms[host],
            **{
                key: period.guests[uuid].figures()
                for key, period in zip(keys, figures.periods[host], strict=True)
            },
        }
        for _, host, uuid in sorted(ranked, reverse=True)[:_MOST_GUESTS]
    ]


def _guests_in(changes: Any) -> set[tuple[str, str]]:
    return set(changes[["host", "uuid"]].drop_duplicates().itertuples(index=False, name=None))

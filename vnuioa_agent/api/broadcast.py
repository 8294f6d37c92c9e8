"""Telling every agent on the bus at once, with no list of them."""

import contextlib
import multiprocessing.pool
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import oslo_messaging

from vnuioa_agent.api import rpc
from vnuioa_agent.model.errors import Error, NotFound, one_line
from vnuioa_agent.reporting.notifications import BusLog

# Every agent has this long to answer, even once all the expected ones have.
_LEAST_WAIT_S = 2


class Heard(NamedTuple):
    """Each host's document, or else an Error. `uncounted` says why silent hosts are unknown."""

    answers: dict[str, Any]
    uncounted: str | None


class _Collector:
    def __init__(self, request: str) -> None:
        self._request = request
        self.heard: list[tuple[Sequence[str], object]] = []

    def answer(self, context: object, request: str, names: Sequence[str], **answer: Any) -> None:
        if request == self._request:
            failure = NotFound if answer.get("not_found") else Error
            self.heard.append(
                (names, failure(answer["error"]) if "error" in answer else answer["result"])
            )


def broadcast(
    transport: Any,
    method: str,
    args: Mapping[str, object],
    timeout_s: float,
    by: str,
    list_hosts: Callable[[], Sequence[str]],
) -> Heard:
    """Have every agent call a method. The request never waits for `list_hosts`, which may fail.

    A listed host that stays silent is also called by name, as an older agent answers only a call.
    """
    context = {"id": uuid.uuid4().hex, "by": by}
    collector = _Collector(context["id"])
    # The library tries to connect for ever, and this pool's threads do not hold up the exit.
    pool = multiprocessing.pool.ThreadPool(3)
    listed = pool.apply_async(list_hosts)
    _send(pool, transport, collector, method, args, context, timeout_s)
    deadline = time.monotonic() + timeout_s
    time.sleep(min(_LEAST_WAIT_S, timeout_s))
    hosts: Sequence[str] = ()
    uncounted = None
    try:
        if not (hosts := listed.get(max(0, deadline - time.monotonic()))):
            uncounted = "no agent has reported to placement"
    except multiprocessing.TimeoutError:
        uncounted = f"placement gave no list in {timeout_s:g} s"
    except (Error, OSError) as error:
        uncounted = one_line(error)
    if uncounted:
        time.sleep(max(0, deadline - time.monotonic()))

    def heard() -> dict[str, Any]:
        """An agent has a name of its own, and may have another in placement."""
        known = set(hosts)
        return {min(known.intersection(n) or n[:1]): answer for n, answer in [*collector.heard]}

    silent = sorted(set(hosts) - heard().keys())
    called = rpc.call(transport, silent, method, args, timeout_s, context=context) if silent else {}
    return Heard(dict(sorted({**called, **heard()}.items())), uncounted)


def _send(
    pool: multiprocessing.pool.ThreadPool,
    transport: Any,
    collector: _Collector,
    method: str,
    args: Mapping[str, object],
    context: Mapping[str, str],
    timeout_s: float,
) -> None:
    """Listen for answers if that can be done, and then send. Raise an Error if the bus is down."""
    bus = rpc.BusState()
    BusLog(bus).install()
    server = oslo_messaging.get_rpc_server(transport, rpc.ANSWERS, [collector])
    pool.apply_async(server.start).wait(rpc.CONNECT_S)
    # An agent of the last release cannot tell a stale message, so it must not take a resume.
    version = rpc.VERSION if method == "resume" else rpc.LAST_VERSION
    target = oslo_messaging.Target(rpc.EXCHANGE, rpc.TOPIC, version=version, fanout=True)
    client = oslo_messaging.get_rpc_client(transport, target, retry=0)
    sent = pool.apply_async(
        client.cast, ({**context, "expires": time.time() + timeout_s}, method), args
    )
    # A failure may come after some agents have it, and the listed ones are called in any case.
    with contextlib.suppress(oslo_messaging.MessagingException, OSError, RuntimeError):
        try:
            sent.get(rpc.CONNECT_S)
        except multiprocessing.TimeoutError:
            if bus.ongoing:
                raise bus.unreachable() from None

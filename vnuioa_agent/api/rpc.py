"""The API on the message bus: the agent's server, and the client for a controller."""

import logging
import math
import multiprocessing.pool
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import oslo_messaging

from vnuioa_agent.api.unix_socket import METHODS, invoke
from vnuioa_agent.model.errors import Error, NotFound, Silent, Unavailable, one_line
from vnuioa_agent.outage import Outage
from vnuioa_agent.reporting.notifications import BusLog

LOG = logging.getLogger(__name__)

# Raise the minor version with each new method or argument.
VERSION = "1.2"
# A call asks for this one where it can, so that agents answer during an upgrade.
LAST_VERSION = "1.1"
_BUS_METHODS = (
    *("doctor", "offer", "sums", "pairs"),
    *("trial_status", "trial_start", "trial_stop", "trial_cancel", "trial_figures"),
)
# The exchange is fixed, so that a controller's nova.conf reaches the agents.
TOPIC = EXCHANGE = "vnuioa"
# A broadcast's answers go to every command that listens here.
ANSWERS = oslo_messaging.Target(EXCHANGE, "vnuioa_answers", server="vnuioa")
_RETRY_S = 30
_REQUESTS_REMEMBERED = 64
_CALLS_AT_ONCE = 64
CONNECT_S = 5


class _Endpoint:
    """A request's context may say who it is `by`, and give it an `id`.

    One that also `expires` is a broadcast. All that is in the context, which the agents of the last
    release ignore, so that they obey it too.
    """

    target = oslo_messaging.Target(version=VERSION)

    def __init__(self, apis: Sequence[object], transport: Any) -> None:
        self.names: list[str] = []
        self._began = time.time()
        self._commands = oslo_messaging.get_rpc_client(transport, ANSWERS, retry=0)
        self._done: dict[str, object] = {}
        self._lock = threading.Lock()
        self._apis = {n: api for api in apis for n in (*METHODS, *_BUS_METHODS) if hasattr(api, n)}
        for name in self._apis:
            setattr(self, name, self._exposed(name))

    def _exposed(self, method: str) -> object:
        def handle(context: Mapping[str, Any], **args: object) -> object:
            if "expires" not in context:
                return self._once(method, args, context)
            self._answer_broadcast(method, args, context)
            return None

        return oslo_messaging.expected_exceptions(Error, OSError)(handle)

    def _once(self, method: str, args: Mapping[str, object], context: Mapping[str, Any]) -> object:
        """One request can come under each of our names, and again as a call."""
        by = context.get("by", "")
        if not (request := context.get("id")):
            return invoke(self._apis[method], method, args, by)
        with self._lock:
            if request not in self._done:
                self._done[request] = invoke(self._apis[method], method, args, by)
                self._done = dict(list(self._done.items())[-_REQUESTS_REMEMBERED:])
            return self._done[request]

    def _answer_broadcast(
        self, method: str, args: Mapping[str, object], context: Mapping[str, Any]
    ) -> None:
        """A stream gives a new listener old messages. A late stop is obeyed, but no late resume."""
        if context["expires"] < (time.time() if method == "resume" else self._began):
            return
        try:
            answer = {"result": self._once(method, args, context)}
        except (Error, OSError) as error:
            answer = {"error": one_line(error), "not_found": isinstance(error, NotFound)}
        client = self._commands.prepare(fanout=True)
        client.cast({}, "answer", request=context["id"], names=self.names, **answer)


def serve(
    transport: Any, apis: Sequence[object], names: Sequence[Callable[[], str]], bus: Outage
) -> Outage:
    """Listen under each name, once it is known. A dead bus holds up only a thread of its own.

    Return what tells of any other failure to listen, such as options that the library refuses.
    """
    endpoint = _Endpoint(apis, transport)
    listening = Outage(LOG, "Listening for commands", "trying again")

    def listen() -> None:
        heard = endpoint.names
        for find in names:
            while (name := _found(find)) is None or not (name in heard or start(name)):
                time.sleep(_RETRY_S)

    def start(name: str) -> bool:
        endpoint.names.append(name)
        try:
            target = oslo_messaging.Target(EXCHANGE, TOPIC, server=name)
            oslo_messaging.get_rpc_server(transport, target, [endpoint]).start()
        except Exception as error:
            endpoint.names.remove(name)
            listening.failed(error)
            return False
        bus.worked()
        listening.worked()
        LOG.info("Answering on the message bus as %s", one_line(name))
        return True

    threading.Thread(target=listen, name="rpc", daemon=True).start()
    return listening


def _found(find: Callable[[], str]) -> str | None:
    try:
        return find()
    except (Error, OSError) as error:
        LOG.debug("One of this host's names is not known yet: %s", one_line(error))
        return None


def call(
    transport: Any,
    hosts: Sequence[str],
    method: str,
    args: Mapping[str, object],
    timeout_s: float,
    quiet: bool = True,
    context: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Return each host's document, or else an Error. A request expires with its timeout.

    If `quiet`, this takes over the library's log for good, which is not for another project's
    process.
    """
    target = oslo_messaging.Target(EXCHANGE, TOPIC)
    client = oslo_messaging.get_rpc_client(transport, target, timeout=timeout_s, retry=0)
    version = VERSION if method == "doctor" or (method == "resume" and args) else LAST_VERSION

    def ask(host: str) -> object:
        try:
            return client.prepare(server=host, version=version).call(context or {}, method, **args)
        except oslo_messaging.RemoteError as error:
            if error.exc_type == "UnsupportedVersion":
                return Error("its agent is too old for that")
            return (NotFound if error.exc_type == "NotFound" else Error)(error.value)
        except oslo_messaging.MessagingTimeout:
            return Silent(f"no answer in {timeout_s:g} s")
        except (oslo_messaging.MessagingException, OSError) as error:
            return Silent(one_line(error))
        except RuntimeError as error:  # The library refuses some options only as it connects.
            return Error(one_line(error))

    # The library tries to connect for ever, and this pool's threads do not hold up the exit.
    pool = multiprocessing.pool.ThreadPool(min(_CALLS_AT_ONCE, len(hosts)))
    limit_s = CONNECT_S + timeout_s * math.ceil(len(hosts) / _CALLS_AT_ONCE)
    bus = BusState()
    if quiet:
        BusLog(bus).install()
    asked, began = {host: pool.apply_async(ask, (host,)) for host in hosts}, time.monotonic()
    pool.close()
    while (waited_s := time.monotonic() - began) < limit_s:
        ready = [answer.ready() for answer in asked.values()]
        if all(ready):
            break
        # One of several brokers may be down, so give the library time to try the others.
        if bus.ongoing and not any(ready) and waited_s > CONNECT_S:
            raise bus.unreachable()
        time.sleep(0.02)
    return {h: a.get() if a.ready() else Silent("the bus is stalled") for h, a in asked.items()}


class BusState(Outage):
    """Whether a command reaches the bus. It logs nothing."""

    def __init__(self) -> None:
        super().__init__(LOG, "Reaching the message bus", "")

    def failed(self, cause: object) -> None:
        """Note a failure."""
        self.ongoing, self.cause = True, one_line(cause, 160)

    def unreachable(self) -> Unavailable:
        """Return the error that tells of it."""
        return Unavailable(f"cannot reach the message bus; check transport_url: {self.cause}")

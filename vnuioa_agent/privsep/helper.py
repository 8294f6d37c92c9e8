"""The helper process, on oslo.privsep. It is forked while the daemon is still root."""

import contextlib
import functools
import gc
import os
import pickle
import signal
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from oslo_config import cfg
from oslo_privsep import capabilities, daemon, priv_context

from vnuioa_agent.model.errors import Error, Unavailable

_T = TypeVar("_T")

# It keeps uid 0, which owns the cgroups. The first two read and move another user's pages, and the
# third reaches Nova's configuration and Open vSwitch's socket.
CAPABILITIES = ("CAP_SYS_NICE", "CAP_SYS_PTRACE", "CAP_DAC_OVERRIDE")
# Each guest that is starting holds one.
_THREADS = 32

_CONTEXT = priv_context.PrivContext(
    __name__,
    cfg_section="vnuioa_privsep",
    capabilities=[capabilities.CAPS_BYNAME[name] for name in CAPABILITIES],
)
_served: dict[str, object] = {}


def serve(target: _T) -> _T:
    """Return a stand-in whose methods will run in the helper, once that has been started."""
    _served[type(target).__name__] = target
    return cast(_T, _StandIn(type(target).__name__))


def start() -> None:
    """Fork the helper. Call this before any thread is started."""
    cfg.CONF.set_default("thread_pool_size", _THREADS, _CONTEXT.cfg_section)
    # The helper must outlive a signal to the whole group, as the daemon needs it to release guests.
    # It ends when the daemon does.
    stopping = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in stopping}
    gc.freeze()  # A collection in either process would copy the pages that they share.
    try:
        _CONTEXT.channel = _Channel(_CONTEXT)
    except daemon.FailedToDropPrivileges:
        raise Error(f"the privileged helper needs {', '.join(CAPABILITIES)}") from None
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def stop() -> None:
    """End the helper and wait for it, as systemd kills whatever outlives the daemon."""
    if _CONTEXT.channel is not None:
        with contextlib.suppress(OSError):
            _CONTEXT.channel.close()
            os.wait()


def died() -> bool:
    """Return whether the helper was started and has ended. Only root could start another."""
    return _CONTEXT.channel is not None and not _CONTEXT.channel.running


@_CONTEXT.entrypoint
def call(target: str, method: str, *args: object) -> bytes:
    """Run a public method in the helper. Arguments are plain data; only its answer is a pickle."""
    if method.startswith("_"):
        raise Error(f"{method} is not offered")
    return pickle.dumps(getattr(_served[target], method)(*args))


class _Channel(daemon.ForkingClientChannel):
    """oslo.privsep takes only an end of file to mean that the helper has ended.

    A helper that dies with a request unread resets the connection instead, and its caller would
    then wait for ever.
    """

    def _reader_main(self, reader: Any) -> None:
        def until_reset() -> Iterator[object]:
            with contextlib.suppress(ConnectionResetError):
                yield from reader

        super()._reader_main(cast(Any, until_reset()))


class _StandIn:
    def __init__(self, target: str) -> None:
        self._target = target

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return functools.partial(self._call, method)

    def _call(self, method: str, *args: object) -> Any:
        # oslo.privsep would otherwise try to start another through sudo.
        if died():
            raise Unavailable("the privileged helper has ended")
        return pickle.loads(call(self._target, method, *args))

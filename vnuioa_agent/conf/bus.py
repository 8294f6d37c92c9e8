"""Reaching the message bus that the options name."""

import contextlib
import importlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from oslo_config import cfg

from vnuioa_agent.model.errors import BadInput


@contextlib.contextmanager
def importing_oslo_messaging() -> Iterator[None]:
    """Have it use threads. Beside Nova it finds eventlet, and imports it with pages of warnings."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # The oslo.service of Nova 31 and earlier offers no choice, and a client needs none.
        with contextlib.suppress(ImportError):
            from oslo_service.backend import BackendType, register_backend_default_hook

            register_backend_default_hook(lambda: BackendType.THREADING)
        # As this loads, eventlet briefly puts green modules in the place of `threading` and `time`.
        # A thread that imported one just then would hang later, so it must load before any starts.
        import futurist  # noqa: F401

        yield


def transport(make: Callable[..., Any], conf: cfg.ConfigOpts, url: str | None = None) -> Any:
    """Call one of oslo.messaging's makers of transports. This connects to nothing."""
    import oslo_messaging

    _use_random_queue_names(conf)
    _register_telemetry_options(conf)
    try:
        return make(conf, url)
    except (oslo_messaging.MessagingException, cfg.Error, ValueError) as error:
        # The error's own text can hold the URL, and the URL a password.
        raise BadInput(f"transport_url is not valid ({type(error).__name__})") from None


def rpc_transport(conf: cfg.ConfigOpts) -> Any:
    """Return the transport for RPC, or None if no file sets one."""
    import oslo_messaging

    transport(oslo_messaging.TransportURL.parse, conf)
    location = conf.get_location("transport_url")
    if not (location and location.location.is_user_controlled and conf.transport_url):
        return None
    return transport(oslo_messaging.get_rpc_transport, conf)


def _use_random_queue_names(conf: cfg.ConfigOpts) -> None:
    """Turn off the queue manager, which kolla-ansible turns on in nova.conf.

    It names a process's own queues after its host and program, so commands that run together
    would take each other's answers. It also needs a lock directory, which is Nova's. No other
    process sees the difference.
    """
    import oslo_messaging.opts

    group = "oslo_messaging_rabbit"
    for option in dict(oslo_messaging.opts.list_opts())[group]:
        if option.name == "use_queue_manager":  # Older releases lack it.
            conf.register_opt(option, group)
            conf.set_override(option.name, False, group)


def _register_telemetry_options(conf: cfg.ConfigOpts) -> None:
    """Before 18.4, oslo.messaging registers these only globally, yet reads them from `conf`.

    Release 14 lists them nowhere in public.
    """
    for name in ("metrics", "tracing"):
        group = f"oslo_messaging_{name}"
        with contextlib.suppress(ImportError):  # Older releases have no tracing.
            module = importlib.import_module(f"oslo_messaging._{name}.client")
            conf.register_opts(getattr(module, group), group)

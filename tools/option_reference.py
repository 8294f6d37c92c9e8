"""Prints docs/options.md."""

from collections.abc import Iterable, Iterator

from oslo_config import cfg

from vnuioa_agent.conf import options
from vnuioa_nova import conf

_INTRODUCTION = """# Options

`tox -e genconfig` writes this page from the code. An option with a * can be
[reloaded](install.md#options)."""
_PLACEMENT = """These are keystoneauth's options, as in nova.conf, so copy the section from there.
`timeout` defaults to 5 s."""


def _default(opt: cfg.Opt) -> str:
    if opt.sample_default is not None:
        return f"`{opt.sample_default}`"
    if opt.default in (None, [], {}):
        return ""
    if isinstance(opt.default, list):
        return f"`{','.join(opt.default)}`"
    return f"`{opt.default:g}`" if isinstance(opt.default, float) else f"`{opt.default}`".lower()


def _table(opts: Iterable[cfg.Opt]) -> str:
    lines = ["| Option | Default | Meaning |", "|---|---|---|"]
    for opt in opts:
        choices = ", ".join(f"`{choice}`" for choice in getattr(opt.type, "choices", None) or ())
        meaning = f"{opt.help} One of {choices}." if choices else opt.help
        lines.append(f"| `{opt.name}`{' *' * opt.mutable} | {_default(opt)} | {meaning} |")
    return "\n".join(lines)


def blocks() -> Iterator[str]:
    """Yield the page's headings, paragraphs and tables."""
    yield _INTRODUCTION
    for file, groups in (("vnuioa.conf", options.own_groups()), ("nova.conf", conf.list_opts())):
        yield f"## {file}"
        for group, opts in groups:
            yield f"### `[{group or 'DEFAULT'}]`"
            yield _PLACEMENT if group == "placement" else _table(opts)


if __name__ == "__main__":
    print("\n\n".join(blocks()))

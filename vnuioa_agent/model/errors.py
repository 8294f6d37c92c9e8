"""Failures whose message is one line that an operator can act on."""


class Error(Exception):
    """The base of our errors."""


class BadInput(Error):
    """A file, an option or a report is not what it should be."""


class NotFound(BadInput):
    """No guest on this host has the name that was given."""


class Unavailable(Error):
    """Something that we depend on does not answer."""


class Silent(Unavailable):
    """Another host did not answer in time."""


class Refused(Error):
    """A move would not be safe, so it is not made."""


class Busy(Refused):
    """A guest must be left alone for now, as while it migrates."""


def one_line(cause: object, limit: int = 400) -> str:
    """Return text from elsewhere as one printable line of bounded length."""
    text = " ".join("".join(c if c.isprintable() else " " for c in str(cause)).split())
    return text if len(text) <= limit else text[: limit - 3] + "..."

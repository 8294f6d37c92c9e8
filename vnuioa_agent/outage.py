"""One log line when something stops working, and one when it works again."""

import logging

from vnuioa_agent.model.errors import one_line


class Outage:
    """Whether one thing that we depend on is failing, and the last cause."""

    def __init__(self, log: logging.Logger, activity: str, meanwhile: str) -> None:
        self._log = log
        self._activity = activity
        self._meanwhile = meanwhile
        self.ongoing = False
        self.cause = ""

    def failed(self, cause: object) -> None:
        """Note a failure. Only the first of a run is a warning."""
        level = logging.DEBUG if self.ongoing else logging.WARNING
        self.ongoing, self.cause = True, one_line(cause)
        self._log.log(level, "%s failed; %s: %s", self._activity, self._meanwhile, self.cause)

    def worked(self) -> None:
        """Note a success."""
        if self.ongoing:
            self._log.info("%s works again", self._activity)
        self.ongoing = False

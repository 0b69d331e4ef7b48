"""Why triggers are not attached to a process. Each reason is logged and counted once."""

import logging

from ...exporters import metrics as catalogue
from ...exporters.metrics import Metrics
from ..binaries.file_threads import HANGING
from ..errors import TailsnapError
from .image import Image
from .leases import BEING_WRITTEN, CHANGED

log = logging.getLogger(__name__)

PASSING = (BEING_WRITTEN, CHANGED, HANGING)
_ALWAYS_TOLD = (BEING_WRITTEN, HANGING, "code_differs")  # none comes of lacking the function


class AttachFailures:
    def __init__(self, image: Image, metrics: Metrics) -> None:
        self._image = image
        self._metrics = metrics
        self._errors: dict[str, TailsnapError] = {}

    @property
    def by_trigger(self) -> dict[str, TailsnapError]:
        return dict(self._errors)

    @property
    def may_pass(self) -> bool:
        return any(error.reason in PASSING for error in self._errors.values())

    def note(self, name: str, error: TailsnapError, *, quietly: bool) -> None:
        known, pid = self._errors.get(name), self._image.pid
        if known and known.reason == error.reason:
            return
        self._errors[name] = error
        is_news = known or not quietly or error.reason in _ALWAYS_TOLD
        if is_news and self._image.is_running():
            self._metrics.add(catalogue.ATTACH_ERRORS, trigger=name, reason=error.reason)
            fields = {"trigger": name, "pid": pid, "attach_error": error.reason}
            log.warning("%s is not attached to %d: %s", name, pid, error, extra=fields)

    def clear(self, name: str) -> None:
        self._errors.pop(name, None)

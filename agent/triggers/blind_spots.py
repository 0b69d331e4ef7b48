"""Says once what a trigger turns out not to see, so that silence does not pass for good news."""

import logging
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from .table import Definition
from .watch import Watch

log = logging.getLogger(__name__)


class BlindSpots:
    def __init__(self) -> None:
        self._told: WeakKeyDictionary[Definition, set[str]] = WeakKeyDictionary()

    def review(self, watches: Iterable[Watch]) -> None:
        for watch in watches:
            for definition, attachment in watch.attachments.items():
                told = self._told.setdefault(definition, set())
                if (news := attachment.blind_spot()) and news not in told:
                    told.add(news)
                    fields = {"trigger": definition.trigger.name, "pid": watch.pid}
                    log.warning("%s in %d: %s", *fields.values(), news, extra=fields)

"""Adds, replaces and removes triggers, in the kernel and in every process that has them."""

from functools import partial

from ..capture.dispatcher import Dispatcher
from ..capture.ledger import Ledger
from ..capture.tracking.events import TriggerAdded, TriggerRemoved
from ..config.settings import Trigger
from .learning import Learning
from .lifetimes import Lifetimes
from .services import Services
from .tasks import Tasks
from .watch import Watch
from .watches import count_processes


class Definitions:
    def __init__(
        self,
        services: Services,
        lifetimes: Lifetimes,
        dispatcher: Dispatcher,
        ledger: Ledger,
        tasks: Tasks,
        learning: Learning,
    ) -> None:
        self._services = services
        self._table = services.table
        self._lifetimes = lifetimes
        self._dispatcher = dispatcher
        self._ledger = ledger
        self._tasks = tasks
        self._learning = learning

    def define(self, trigger: Trigger) -> None:
        """Adds a trigger, or replaces the one of the same name."""
        old = self._table.by_name.get(trigger.name)
        if old and old.trigger == trigger:
            return
        users = self._withdraw(trigger.name)
        definition = self._table.add(trigger)
        self._learning.add(definition)
        self._ledger.on(
            TriggerAdded(definition.index, trigger.name, trigger.limits.traces_per_minute)
        )
        for watch in users:
            watch.choose([*watch.attachments, definition])
            self._lifetimes.reconcile(watch)
        count_processes(self._services, self._lifetimes.watches)

    def forget(self, name: str) -> None:
        for watch in self._withdraw(name):
            if watch.attachments:
                self._lifetimes.reconcile(watch)
            else:
                self._lifetimes.end(watch)
        self._ledger.on(TriggerRemoved(name))

    def _withdraw(self, name: str) -> list[Watch]:
        """Returns the watches that had the trigger."""
        if not (definition := self._table.by_name.get(name)):
            return []
        self._dispatcher.drain()
        users = [
            each for each in self._lifetimes.watches.values() if definition in each.attachments
        ]
        for watch in users:
            watch.choose([other for other in watch.attachments if other is not definition])
        self._learning.remove(definition)
        self._table.remove(definition)
        unload = partial(self._services.programs.unload_trigger, definition.index)
        self._tasks.spawn(self._services.thread.run(unload))
        return users

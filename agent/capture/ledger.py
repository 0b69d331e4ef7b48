"""Runs the call tracker for any thread, and writes its counts to the metrics."""

from ...exporters import metrics as catalogue
from ...exporters.metrics import Metrics
from .tracking import steps
from .tracking.events import Event
from .tracking.tracker import CallTracker


class Ledger:
    def __init__(self, tracker: CallTracker, metrics: Metrics) -> None:
        self._tracker = tracker
        self._metrics = metrics

    def on(self, event: Event) -> list[steps.Work]:
        """Returns the steps that are more than counting."""
        metrics, work = self._metrics, []
        with metrics.together():
            for step in self._tracker.on(event):
                match step:
                    case steps.CountSlow(_, trigger):
                        metrics.add(catalogue.SLOW_CALLS, trigger=trigger)
                        metrics.add(catalogue.PENDING_CAPTURES, trigger=trigger)
                    case steps.Settle(_, trigger, outcome):
                        metrics.add(catalogue.CAPTURES, trigger=trigger, outcome=outcome)
                        metrics.add(catalogue.PENDING_CAPTURES, -1, trigger=trigger)
                    case steps.CountLoss(reason):
                        metrics.add(catalogue.LOST_RECORDS, reason=reason)
                    case steps.ForgetTrigger(trigger):
                        metrics.forget(trigger)
                    case _:
                        work.append(step)
        return work

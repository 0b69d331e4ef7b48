"""`auto:stall`: each turn of an event loop."""

from ...config.settings import Trigger
from ...config.trigger_spec import AUTO_STALL, TriggerSpec
from ...errors import InputError
from ..search import Search
from .interface import Hooks, TriggerKind


class TimedStall(TriggerKind):
    is_automatic = True

    @staticmethod
    def accepts(trigger: Trigger) -> bool:
        return trigger.spec == AUTO_STALL

    async def resolve(self, search: Search) -> Hooks:
        raise InputError(
            f"process {search.pid} has no event loop that Tailsnap knows",
            "Name the function that runs one turn with --trigger.",
            reason="no_event_loop",
        )

    @property
    def specs(self) -> tuple[TriggerSpec, ...]:
        return ()

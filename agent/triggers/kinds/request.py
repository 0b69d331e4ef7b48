"""`auto:request`: each request that a process serves, timed in the best way that it allows."""

from ...config.settings import Trigger
from ...config.trigger_spec import AUTO_REQUEST, TriggerSpec
from ..search import Search
from .entry_points import entry_point_hooks
from .interface import Hooks, TriggerKind
from .socket_requests import socket_hooks


class TimedRequest(TriggerKind):
    is_automatic = True

    @staticmethod
    def accepts(trigger: Trigger) -> bool:
        return trigger.spec == AUTO_REQUEST

    async def resolve(self, search: Search) -> Hooks:
        """A known entry point comes first, because it costs other processes nothing."""
        known = await entry_point_hooks(self.trigger, search)
        return known or await socket_hooks(self.trigger, search)

    @property
    def specs(self) -> tuple[TriggerSpec, ...]:
        return ()

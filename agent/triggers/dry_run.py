"""For `check`: where a trigger would go in a process, and what it would cost there."""

import asyncio
from dataclasses import replace

from ..config.settings import ExitProbe, Trigger
from ..errors import TailsnapError
from ..model.plan import cost_text
from .definitions import Definitions
from .image import Image
from .kinds import kind_of
from .lifetimes import Lifetimes
from .overhead import Measurement, Overhead
from .planner import Planner
from .search import Search
from .sites import single_steps
from .table import TriggerTable
from .watch import WatchRequest


async def locate(pid: int, trigger: Trigger, planner: Planner) -> str:
    """Attaches nothing."""
    try:
        image = Image(pid)
    except OSError as error:
        cause = f"cannot inspect process {pid}: {error.strerror}"
        raise TailsnapError(cause, "Run it again with sudo.", reason="no_process") from None
    with image:
        await image.refresh()
        hooks = await kind_of(trigger).resolve(Search(image, planner))
        text = hooks.describe(image.path_of)
    if not hooks.ends_at_return:
        return text
    steps = (single_steps(each.placement, trigger.arguments) for each in hooks.starts)
    return f"{text}\n{cost_text(max(steps, default=0))}"


class CostMeter:
    def __init__(
        self,
        table: TriggerTable,
        definitions: Definitions,
        lifetimes: Lifetimes,
        overhead: Overhead,
    ) -> None:
        self._table = table
        self._definitions = definitions
        self._lifetimes = lifetimes
        self._overhead = overhead

    async def measure(self, pid: int, trigger: Trigger, seconds: float) -> Measurement:
        """Attaches the trigger for a while, alone, and exports nothing."""
        counted = replace(
            trigger, quantile=None, still_running_after=None, exit_probe=ExitProbe.SITES
        )
        self._definitions.define(counted)
        self._table.mute(definition := self._table.by_name[trigger.name])
        request = WatchRequest(pid, [trigger.name], dict, measuring=True)
        try:
            if failures := await self._lifetimes.watch(request):
                raise failures[trigger.name]
            if not (watch := self._lifetimes.watches.get(pid)):
                raise TailsnapError(f"process {pid} has exited", reason="no_process")
            attachment = watch.attachments[definition]
            self._overhead.usage(watch, attachment)
            await asyncio.sleep(seconds)
            return self._overhead.predict(attachment, self._overhead.usage(watch, attachment))
        finally:
            await self._lifetimes.watch(WatchRequest(pid, [], dict))

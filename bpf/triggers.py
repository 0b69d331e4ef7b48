"""Each trigger's settings in the kernel, and what the kernel has counted for it."""

from array import array
from collections.abc import Sequence
from ctypes import c_uint32, c_uint64

from . import layout
from .maps import Maps, summed

_NEVER = layout.LEARNING - 1


class Triggers:
    """A trigger is known by its index, which is below MAX_TRIGGERS."""

    def __init__(self, maps: Maps, cpus: int) -> None:
        self._configs = maps.open("triggers", c_uint32, layout.TriggerConfig)
        self._quotas = maps.open("quotas", c_uint32, layout.Quota)
        self._samplers = maps.open("normal_samplers", c_uint32, layout.NormalSampler)
        self._operand_sets = maps.open("operand_sets", c_uint32, layout.Operands)
        self._argument_tables = maps.open("argument_tables", c_uint32, c_uint32)
        self._arguments = maps.open("call_arguments", layout.ArgumentKey, layout.Arguments)
        self._losses = maps.open("losses", c_uint32, c_uint64)
        self._statistics = maps.open_per_cpu(
            "trigger_statistics", c_uint32, layout.Statistics, cpus
        )
        self._operand_indexes: dict[bytes, int] = {}
        self._taken_statistics: dict[int, list[int]] = {}
        self._taken_losses = dict.fromkeys(layout.Loss, 0)

    def reset(self, index: int) -> None:
        """For a new trigger, which inherits no count from the last to have this index."""
        self.take_statistics(index)
        self._quotas[c_uint32(index)] = layout.Quota()
        self.sample_afresh(index)

    def sample_afresh(self, index: int) -> None:
        """Its next fast calls are all sampled, as its first ones were."""
        self._samplers[c_uint32(index)] = layout.NormalSampler()

    def configure(
        self, index: int, *, threshold: int, follow_after: int, per_minute: int, reports_hangs: bool
    ) -> None:
        config = layout.TriggerConfig(threshold, follow_after, per_minute, reports_hangs)
        self._configs[c_uint32(index)] = config

    def mute(self, index: int) -> None:
        """Its calls are counted, but none is reported."""
        self._configs[c_uint32(index)] = layout.TriggerConfig(_NEVER, _NEVER, per_minute=1)
        self._quotas[c_uint32(index)] = layout.Quota(minute_start=_NEVER, used=1)

    def operand_set(self, fetches: Sequence[layout.OperandFetch]) -> int | None:
        """The number by which a probe finds these, from 1 up. None when there is no room."""
        operands = layout.Operands()
        operands.each[: len(fetches)] = fetches
        if bytes(operands) not in self._operand_indexes:
            if (index := len(self._operand_indexes) + 1) == layout.MAX_OPERAND_SETS:
                return None
            if not self._operand_indexes:
                self._argument_tables[c_uint32(0)] = c_uint32(self._arguments.fd)
            self._operand_sets[c_uint32(index)] = operands
            self._operand_indexes[bytes(operands)] = index
        return self._operand_indexes[bytes(operands)]

    def take_statistics(self, index: int) -> layout.Statistics:
        """What all CPUs have counted since the last time that this was asked."""
        totals = summed(self._statistics[c_uint32(index)])
        taken = self._taken_statistics.get(index, [0] * len(totals))
        self._taken_statistics[index] = totals
        news = (now - before for now, before in zip(totals, taken, strict=True))
        return layout.Statistics.from_buffer(array("Q", news))

    def take_losses(self) -> dict[str, int]:
        """Of all triggers, by reason, since the last time that this was asked."""
        totals = {loss: self._losses[c_uint32(loss)].value for loss in layout.Loss}
        taken, self._taken_losses = self._taken_losses, totals
        return {reason: totals[loss] - taken[loss] for loss, reason in layout.LOSS_REASONS.items()}

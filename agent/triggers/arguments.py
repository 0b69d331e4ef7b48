"""`--attribute`: telling the kernel where the arguments are."""

from ...bpf import layout
from ...bpf.layout import OperandKind
from ...bpf.programs import Programs
from ..arch.abi import REGISTER_WORDS
from ..config.argument import Argument
from ..errors import InputError
from ..model.plan import Operand, Placement


class OperandTable:
    def __init__(self, programs: Programs) -> None:
        self._programs = programs

    def index(self, arguments: tuple[Argument, ...], placement: Placement) -> int:
        """The number by which a probe at `placement` finds its operands; 0 for none."""
        if not arguments:
            return 0
        fetches = [_operand(each, placement) for each in arguments]
        if (index := self._programs.triggers.operand_set(fetches)) is None:
            raise InputError("too many different attributes", reason="too_many")
        return index


def _source(argument: Argument, placement: Placement) -> Operand:
    if placement.is_function:
        return Operand(-8, placement.convention.argument_registers[argument.index])
    operands = placement.operands
    if argument.index < len(operands) and (operand := operands[argument.index]):
        return operand
    raise InputError(
        f"{placement.name} has no arg{argument.index} that can be read",
        "Arguments exist at a function's entry, and at a USDT probe that declares them.",
        reason="no_argument",
    )


def _operand(argument: Argument, placement: Placement) -> layout.OperandFetch:
    source = _source(argument, placement)
    offsets, sizes = [*argument.loads, argument.offset], [8] * len(argument.loads)
    if source.indirect:
        offsets.insert(0, source.value)
        sizes.insert(0, source.size)
    else:
        offsets[0] += source.value
    operand = layout.OperandFetch(
        word=-1 if source.register is None else REGISTER_WORDS[source.register],
        register_size=8 if source.indirect else source.size,
        loads=len(sizes),
        kind=OperandKind.STRING if argument.string else OperandKind.INTEGER,
    )
    operand.offsets[: len(offsets)] = offsets
    operand.sizes[: len(sizes)] = sizes
    return operand

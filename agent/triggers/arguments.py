"""`--attribute`: telling the kernel where the arguments are."""

from ...bpf import layout
from ...bpf.layout import OperandKind, OperandMoment
from ...bpf.programs import Programs
from ..arch.abi import REGISTER_WORDS
from ..config.argument import RESULT, Argument, Form
from ..errors import InputError
from ..model.plan import Operand, Placement

_KINDS = {
    Form.INTEGER: OperandKind.INTEGER,
    Form.C_STRING: OperandKind.STRING,
    Form.COUNTED: OperandKind.COUNTED,
    Form.COUNTED_AT: OperandKind.COUNTED_AT,
    Form.REPLY: OperandKind.REPLY,
    Form.NOTHING: OperandKind.NONE,
}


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


def _registers(argument: Argument, placement: Placement) -> tuple[int, ...]:
    """Of a function: the argument's own, and those that follow it."""
    if argument.index == RESULT:
        return placement.convention.result_registers
    return placement.convention.argument_registers[argument.index :]


def registers_read(argument: Argument, placement: Placement) -> tuple[int, ...]:
    """Of a function. A known server's own program may read any argument."""
    if argument.form is Form.NOTHING:
        return placement.convention.argument_registers
    is_pair = argument.form in (Form.COUNTED, Form.REPLY)
    return _registers(argument, placement)[: 2 if is_pair else 1]


def _length_word(argument: Argument, placement: Placement) -> int:
    if argument.form not in (Form.COUNTED, Form.REPLY):
        return -1
    if placement.is_function and (following := _registers(argument, placement)[1:]):
        return REGISTER_WORDS[following[0]]
    raise InputError(
        f"{placement.name} has no pair of registers at arg{argument.index}",
        "For a string whose pointer and length are in memory, give their address: gostr(arg0+0).",
        reason="no_argument",
    )


def _moment(argument: Argument) -> OperandMoment:
    if argument.index == RESULT:
        return OperandMoment.RESULT
    return OperandMoment.END if argument.at_return else OperandMoment.ENTRY


def _source(argument: Argument, placement: Placement) -> Operand:
    if placement.is_function:
        return Operand(-8, _registers(argument, placement)[0])
    operands = placement.operands
    if 0 <= argument.index < len(operands) and (operand := operands[argument.index]):
        return operand
    raise InputError(
        f"{placement.name} has no arg{argument.index} that can be read",
        "Arguments exist at a function's entry, and at a USDT probe that declares them.",
        reason="no_argument",
    )


def _operand(argument: Argument, placement: Placement) -> layout.OperandFetch:
    source = _source(argument, placement)
    if source.indirect and argument.at_return:
        raise InputError(
            f"arg{argument.index} of {placement.name} is in memory, and may be gone by the end",
            "Read it without @return.",
            reason="no_argument",
        )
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
        kind=_KINDS[argument.form],
        length_word=_length_word(argument, placement),
        moment=_moment(argument),
    )
    operand.offsets[: len(offsets)] = offsets
    operand.sizes[: len(sizes)] = sizes
    return operand

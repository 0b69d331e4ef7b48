"""`--attribute`: the values that the kernel read from a call."""

from ...bpf import layout
from ...exporters.attributes import UNREADABLE_ATTRIBUTES
from ...exporters.model import Attributes
from ...exporters.text import printable
from ..config.argument import Argument, Form

_CUT = "…".encode()


def argument_values(arguments: tuple[Argument, ...], found: layout.Arguments | None) -> Attributes:
    """An argument whose memory could not be read is named in an attribute of its own."""
    values: dict[str, str | int] = {}
    for index, argument in enumerate(arguments):
        if argument.is_field or (data := _bytes(argument, index, found)) is None:
            continue
        if argument.form is Form.INTEGER:
            values[argument.name] = int.from_bytes(data, "little", signed=True)
        else:
            values[argument.name] = printable(data.removesuffix(_CUT)) + "…" * data.endswith(_CUT)
    if unread := [each.name for each in arguments if not (each.name in values or each.is_field)]:
        values[UNREADABLE_ATTRIBUTES] = ",".join(unread)
    return values


def request_fields(
    arguments: tuple[Argument, ...], found: layout.Arguments | None
) -> dict[str, bytes]:
    return {
        str(argument.name): data
        for index, argument in enumerate(arguments)
        if argument.is_field and (data := _bytes(argument, index, found))
    }


def _bytes(argument: Argument, index: int, found: layout.Arguments | None) -> bytes | None:
    if found is None or (length := found.lengths[index]) < 0:
        return None
    data = bytes(found.values[index])[:length]
    if argument.form is Form.INTEGER:
        return data
    is_cut = length >= layout.ARGUMENT_BYTES  # a string's length counts its NUL
    return data[:-1] + (_CUT if is_cut else b"")

"""`--attribute`: the values that the kernel read at a call's entry."""

from ...bpf import layout
from ...exporters.attributes import UNREADABLE_ATTRIBUTES
from ...exporters.model import Attributes
from ...exporters.text import printable
from ..config.argument import Argument


def argument_values(arguments: tuple[Argument, ...], found: layout.Arguments | None) -> Attributes:
    """An argument whose memory could not be read is named in an attribute of its own."""
    values: dict[str, str | int] = {}
    for index, argument in enumerate(arguments):
        if found is None or (length := found.lengths[index]) < 0:
            continue
        data = bytes(found.values[index])[:length]
        if argument.string:
            cut = "…" if length == layout.ARGUMENT_BYTES else ""
            values[argument.name] = printable(data.removesuffix(b"\0")) + cut
        else:
            values[argument.name] = int.from_bytes(data, "little", signed=True)
    if unread := [argument.name for argument in arguments if argument.name not in values]:
        values[UNREADABLE_ATTRIBUTES] = ",".join(unread)
    return values

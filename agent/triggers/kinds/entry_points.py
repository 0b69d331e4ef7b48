"""Requests, timed at the functions through which a known server passes each one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from ....bpf.layout import SiteFlag
from ...config.argument import Argument, Form
from ...config.settings import Trigger
from ...model.entry_point import KnownServer, Reading, RequestField, RequestHook, Role
from ...targets.mapped_file import MappedFile
from ..probes import Probe
from ..search import Placed, Search
from ..sites import ProbeOptions, entry_probe, entry_site, site_probe
from .function import FunctionHooks
from .interface import Hooks


@dataclass(frozen=True)
class EntryPointHooks(Hooks):
    """The trigger's arguments are the fields that any hook reads. Each fills those that it has."""

    server: KnownServer

    def probes(self, options: ProbeOptions) -> Iterator[Probe]:
        for role in (Role.ENDS, Role.DISMISSES, Role.NAMES, Role.BEGINS, Role.SERVES):
            for hook in self.server.hooks:
                if hook.role is role:
                    yield from self._probes_of(hook, options)

    def _probes_of(self, hook: RequestHook, options: ProbeOptions) -> Iterator[Probe]:
        file, placement, flags = self.starts[0].file, hook.placement, options.flags
        read = {str(each.field): _argument(each) for each in hook.readings}
        arguments = tuple(read.get(each.name, each) for each in self.trigger.arguments)
        operands = options.operands.index(arguments, placement)

        def at_entry(program: str, **site_is: int) -> Probe:
            site = entry_site(placement, arguments if hook.readings else ())
            return site_probe(program, file, site, options.index, flags=flags, **site_is)

        match hook.role:
            case Role.ENDS:
                yield at_entry("on_exit")
            case Role.DISMISSES:
                yield at_entry("on_dismissal")
            case Role.NAMES:
                yield at_entry("on_naming", operands=operands)
            case Role.BEGINS:
                flags |= SiteFlag.JOINS
                yield entry_probe(Placed(file, placement), arguments, options, flags)
            case Role.SERVES:
                # These are placed before the entry's own probe, so that they run after it.
                for each in hook.readings:
                    if each.field is RequestField.IS_STREAM:
                        test = options.operands.index((read[each.field],), placement)
                        yield at_entry("on_dismissal", operands=test, frame=each.variant)
                    elif each.program:
                        slot = arguments.index(read[each.field])
                        yield at_entry(
                            each.program, operands=operands, distance=each.variant, frame=slot
                        )
                trigger = replace(self.trigger, arguments=arguments)
                yield from FunctionHooks(trigger, (Placed(file, placement),)).probes(options)

    def describe(self, path_of: Callable[[MappedFile], str]) -> str:
        return f"{', '.join(self.server.timed)} in {path_of(self.starts[0].file)}"


class ServingFunctionHooks(EntryPointHooks):
    ends_at_return = True


async def entry_point_hooks(trigger: Trigger, search: Search) -> Hooks | None:
    """None when the process is not a known server."""
    if not (found := await search.known_server()):
        return None
    file, server = found
    fields = dict.fromkeys(each.field for hook in server.hooks for each in hook.readings)
    fields.pop(RequestField.IS_STREAM, None)
    unread = tuple(Argument(field, 0, form=Form.NOTHING, is_field=True) for field in fields)
    starts = [each for each in server.hooks if each.role in (Role.SERVES, Role.BEGINS)]
    kind = ServingFunctionHooks if starts[0].role is Role.SERVES else EntryPointHooks
    placed = tuple(Placed(file, each.placement) for each in starts)
    return kind(replace(trigger, arguments=unread), placed, server)


def _argument(reading: Reading) -> Argument:
    form = Form.COUNTED_AT if reading.counted else Form.C_STRING
    form = Form.NOTHING if reading.program else form
    form = Form.INTEGER if reading.field is RequestField.IS_STREAM else form
    is_reply = reading.field is RequestField.REPLY
    form = Form.REPLY if is_reply else form
    return Argument(reading.field, reading.index, reading.loads, reading.offset, form, is_reply)

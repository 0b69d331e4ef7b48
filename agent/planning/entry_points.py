"""The table of known entry points: the functions through which servers pass each request."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from ..arch import abi, isa
from ..binaries import names
from ..binaries.binary import Binary
from ..binaries.symbols import Symbol
from ..config.trigger_spec import SpecKind, TriggerSpec
from ..disassembly.callers import soon_after_calls
from ..disassembly.sites import body_around, straight_line
from ..model.entry_point import KnownServer, Reading, RequestField, RequestHook, Role
from ..model.plan import Placement
from ..runtimes import registry
from .plans import plan_probes

Reader = Callable[[Binary, Symbol], tuple[Reading, ...]]


@dataclass(frozen=True, slots=True)
class EntryPoint:
    what: str
    marks: tuple[str, ...]  # functions that together show an executable to be this server
    functions: Mapping[str, Role]  # the first is the entry point itself
    read: Reader | None = None  # asked of the function that NAMES, or else SERVES, a request
    called_by: str = ""  # must call those that begin and end a request, and not inline them
    needs: RequestField | None = None  # without it, nothing can be timed
    instead_of: str = ""  # `what` of an earlier row, which is better where it works


def _by_language(binary: Binary, function: Symbol) -> tuple[Reading, ...]:
    return registry.language_of(binary).request_readings(function)


def _redis_command(binary: Binary, _: Symbol) -> tuple[Reading, ...]:
    """The structures change with each version, so the offsets come from the server's own code.

    From Redis 7 on, addReplyErrorArity(client) passes client->cmd->fullname to a formatter.
    """
    function = _function(binary, "addReplyErrorArity")
    formatter = _function(binary, "addReplyErrorFormat")
    if not function or not formatter or not (body := body_around(binary, function.start)):
        return ()
    client, _format, name = abi.C_ARGUMENTS[:3]
    loads = isa.loads_before_call(
        straight_line(body, function.start), formatter.start, source=client, result=name
    )
    return (Reading(RequestField.COMMAND, 0, loads),) if len(loads) == 2 else ()


def _postgres_statement(_binary: Binary, _: Symbol) -> tuple[Reading, ...]:
    return (Reading(RequestField.SQL, 1),)


_HTTP = "net/http.serverHandler.ServeHTTP"
_HTTP2 = "golang.org/x/net/http2.(*serverConn).runHandler"
_GRPC = "google.golang.org/grpc.(*Server)"

ENTRY_POINTS = (
    EntryPoint(
        "net/http requests",
        marks=(_HTTP,),
        functions={
            _HTTP: Role.SERVES,
            "net/http.(*conn).hijackLocked": Role.DISMISSES,
            f"{_GRPC}.ServeHTTP": Role.DISMISSES,  # if it is unary, gRPC's own row times it
        },
        read=_by_language,
    ),
    EntryPoint(
        "x/net/http2 requests",  # over h2c, these do not pass through net/http's server
        marks=(_HTTP2,),
        functions={_HTTP2: Role.SERVES},
        read=_by_language,
    ),
    EntryPoint(
        "unary gRPC calls",
        marks=(f"{_GRPC}.processUnaryRPC",),
        functions={f"{_GRPC}.processUnaryRPC": Role.SERVES},
        read=_by_language,
    ),
    EntryPoint(
        "unary gRPC calls",  # later versions serve streams from the same function
        marks=(f"{_GRPC}.handleStream",),
        functions={f"{_GRPC}.processRPC": Role.SERVES},
        read=_by_language,
        needs=RequestField.IS_STREAM,
        instead_of="unary gRPC calls",
    ),
    EntryPoint(
        "Redis or Valkey commands",
        marks=("addReplyBulkCBuffer", "createClient", "processCommand"),
        functions={"call": Role.SERVES},
        read=_redis_command,
    ),
    # From a message that has been read, through planning and the commit, until the backend is
    # ready for another query or turns to the client for more. Background workers read no message.
    EntryPoint(
        "PostgreSQL commands",
        marks=("PostmasterMain", "PostgresMain"),
        functions={
            "pq_getmsgend": Role.BEGINS,
            "ReadyForQuery": Role.ENDS,
            "secure_read": Role.ENDS,
            "pgstat_report_activity": Role.NAMES,
        },
        read=_postgres_statement,
        called_by="PostgresMain",
    ),
    EntryPoint(
        "the execution of PostgreSQL commands, without planning or commit,",
        marks=("PostmasterMain", "PostgresMain"),
        functions={"PortalRun": Role.SERVES},
        instead_of="PostgreSQL commands",
    ),
)


def known_server(binary: Binary) -> KnownServer:
    hooks: list[RequestHook] = []
    timed: dict[str, str] = {}
    warnings = []
    for row in ENTRY_POINTS:
        if row.instead_of in timed or not all(_function(binary, mark) for mark in row.marks):
            continue
        entry = next(iter(row.functions))
        is_there = _function(binary, entry) and _is_intact(binary, row)
        found = list(_hooks(binary, row)) if is_there else []
        fields = {each.field for hook in found for each in hook.readings}
        if not found or (row.needs and row.needs not in fields):
            warnings.append(f"{binary.path}: {row.what} cannot be timed at {entry} in this build")
            continue
        if not fields - {row.needs}:
            warnings.append(f"{binary.path}: traces of {row.what} will not say which one it was")
        hooks += found
        timed[row.what] = f"{row.what} at {row.called_by or entry}"
    return KnownServer(tuple(hooks), tuple(timed.values()), tuple(warnings))


def _hooks(binary: Binary, row: EntryPoint) -> Iterator[RequestHook]:
    for name, role in row.functions.items():
        if symbol := _function(binary, name):
            reads = role in (Role.SERVES, Role.NAMES)
            readings = row.read(binary, symbol) if row.read and reads else ()
            plan = plan_probes(binary, TriggerSpec(name, SpecKind.FUNCTION, name))
            for placement in plan.placements:
                # A compiler's clone may take its arguments in other registers.
                address = binary.elf.address_of(placement.entry.offset) or 0
                is_original = symbol.start <= address < symbol.end and symbol.name == name
                named = replace(placement, name=row.called_by or placement.name)
                if role is Role.SERVES and is_original:
                    named = _ending_soon_after(binary, symbol, named)
                yield RequestHook(role, named, readings if is_original else ())


def _ending_soon_after(binary: Binary, function: Symbol, placement: Placement) -> Placement:
    """A request is not over when its handler returns, so a moment later will do, to save a step.

    On a thread, the caller's next call would overwrite the frame by which the request is known.
    """
    body = body_around(binary, function.start)
    if not body or not placement.steps or not placement.convention.on_coroutines:
        return placement
    # What is read at the end is the server's own state, which is as good then.
    sites = (replace(site, stores=False) for site in soon_after_calls(binary, function.start, body))
    return replace(placement, after_calls=tuple(sites))


def _is_intact(binary: Binary, row: EntryPoint) -> bool:
    if not row.called_by:
        return True
    edges = [name for name, role in row.functions.items() if role in (Role.BEGINS, Role.ENDS)]
    symbols = [symbol for name in edges if (symbol := _function(binary, name))]
    caller = _function(binary, row.called_by)
    if len(symbols) < len(edges) or not caller or not (body := body_around(binary, caller.start)):
        return False
    called = set(map(isa.target, body.instructions.values()))
    return {symbols[0].start, symbols[1].start} <= called


def _function(binary: Binary, name: str) -> Symbol | None:
    found = [
        each for each in binary.functions(name) if name in (each.name, names.origin(each.name))
    ]
    return min(found, key=lambda each: each.name != name, default=None)

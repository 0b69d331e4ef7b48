"""Where the probes for a trigger go in one file. Offsets are file offsets."""

from dataclasses import dataclass

from .thread_local import ThreadLocal


@dataclass(frozen=True, slots=True)
class Site:
    """One instruction. It may stand in for a dearer one nearby: an entry, or a return."""

    offset: int
    emulated: bool = False  # the kernel emulates this instruction, so a hit is cheap
    frame: int = 0  # bytes from the stack pointer up to the return address
    semaphore: int = 0  # of a USDT probe
    from_frame_pointer: bool = False  # `frame` counts from that instead
    condition: int | None = None  # at a branch: the flags with which it leaves the function
    # What the instructions between a stand-in and its original change.
    clobbered: tuple[int, ...] = ()  # registers, by DWARF number
    stores: bool = False  # memory, other than the stack
    # At a return address, or its stand-in, whose `frame` is then the bytes popped since.
    distance: int = 0  # from that address
    is_shared: bool = False  # other paths lead there too
    stand_in: "Site | None" = None


@dataclass(frozen=True, slots=True)
class Operand:
    """A USDT argument: `register + value`, read from memory when `indirect`."""

    size: int  # in bytes, negative when signed
    register: int | None  # by DWARF number; None for a constant. The instruction pointer is 16.
    value: int = 0  # with the instruction pointer, relative to the site's address
    indirect: bool = False


@dataclass(frozen=True, slots=True)
class Convention:
    """How a runtime's functions are called."""

    runtime: str
    argument_registers: tuple[int, ...]  # by DWARF number
    on_coroutines: bool = False  # the runtime schedules its calls, so they change thread
    result_registers: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Placement:
    """One function, or one point such as a USDT probe or a line."""

    name: str  # demangled, as spans name it
    entry: Site  # hit once a call, with the arguments still in their registers
    cheap_entry: Site  # also hit exactly once a call, and emulated if any such site is
    convention: Convention
    is_function: bool = True
    returns: tuple[Site, ...] = ()
    cheap_returns: tuple[Site, ...] = ()  # the same, with stand-ins for those that have some
    tail_calls: tuple[Site, ...] = ()  # jumps that may leave the function, jump tables aside
    loops_to_entry: bool = False  # one of its own jumps leads back to `entry`
    # Where direct calls of a function with tail calls return to; empty when there are many.
    return_addresses: tuple[Site, ...] = ()
    # Emulated sites after every call that the file shows, where those save a single step.
    after_calls: tuple[Site, ...] = ()
    lead: int = 0  # bytes from where calls arrive to `entry`
    operands: tuple[Operand | None, ...] = ()  # None for one that cannot be expressed

    @property
    def steps(self) -> int:
        """The most single steps in timing one call, where no argument has to be read."""
        exits = (*self.cheap_returns, *self.tail_calls)
        at_exit = not all(site.emulated for site in exits)
        after = [site.stand_in or site for site in self.return_addresses]
        after_tail_call = self.tail_calls and not (after and all(site.emulated for site in after))
        at_end = 0 if self.after_calls else at_exit + bool(after_tail_call)
        return (not self.cheap_entry.emulated) + at_end


def cost_text(steps: int) -> str:
    """A single step costs several times as much as all the other probes of a call."""
    if not steps:
        return "low cost: no single step"
    return f"high cost: up to {steps} single step{'s' * (steps > 1)} a call"


@dataclass(frozen=True, slots=True)
class Plan:
    placements: tuple[Placement, ...]  # several for clones, an IFUNC's candidates or USDT sites
    # For an IFUNC, where the loader stores its choice, relative to the address of file offset 0.
    ifunc_slots: tuple[int, ...] = ()
    warnings: tuple[str, ...] = ()  # about calls that these probes will not see


@dataclass(frozen=True, slots=True)
class Habits:
    """What a file's code may do that does not go with probes."""

    moves_code: str = ""  # why it is thought to replace code with a copy
    is_node: bool = False  # which does so only when a flag asks it to
    opens_perf_events: bool = False  # which may be hardware breakpoints


@dataclass(frozen=True, slots=True)
class RuntimeProbe:
    program: str  # the BPF program's name
    site: Site
    runtime: str  # whose timed triggers need it


@dataclass(frozen=True, slots=True)
class RuntimeSites:
    """Places in a language runtime that tell how a call ended, or who is running."""

    # Jumps that finish a longjmp, or an unwind by exception or panic. The stack pointer is
    # already that of the frame which goes on.
    longjmp_landings: tuple[Site, ...] = ()
    unwind_landings: tuple[Site, ...] = ()
    uses_longjmp: bool = False  # this file imports, or links statically, one of the longjmps
    probes: tuple[RuntimeProbe, ...] = ()  # in a scheduler of coroutines
    sparing_probes: tuple[RuntimeProbe, ...] = ()  # may replace those: more probes, but fewer hits
    habits: Habits = Habits()
    thread_context: ThreadLocal | None = None  # where it publishes OpenTelemetry's
    why_no_turns: str = ""  # if its polls mark no turns of an event loop

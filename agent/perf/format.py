"""The numbers and layouts of perf's records and files, from perf.data-file-format.txt."""

from enum import IntEnum
from struct import Struct, error

MAGIC = b"PERFILE2"
# Magic, its own size, an attr entry's size; offset and size of the attrs, of the data and of a
# section no longer used; the bitmap of features.
FILE_HEADER = Struct("<8s2Q6Q32s")
PIPE_HEADER_SIZE = 16
SECTION = Struct("<2Q")
RECORD_HEADER = Struct("<I2H")  # type, misc, size
MAX_RECORD_SIZE = 0xFFF8
U64 = Struct("<Q")


class RecordType(IntEnum):
    MMAP = 1
    LOST = 2
    COMM = 3
    EXIT = 4
    THROTTLE = 5
    FORK = 7
    SAMPLE = 9
    MMAP2 = 10
    AUX = 11
    ITRACE_START = 12
    LOST_SAMPLES = 13
    SWITCH = 14
    SWITCH_CPU_WIDE = 15
    HEADER_ATTR = 64
    HEADER_TRACING_DATA = 66
    HEADER_BUILD_ID = 67
    FINISHED_ROUND = 68
    AUXTRACE_INFO = 70
    AUXTRACE = 71
    EVENT_UPDATE = 78
    HEADER_FEATURE = 80
    COMPRESSED = 81
    COMPRESSED2 = 83


# The kernel's and perf's own. Those that RecordType does not name say nothing about calls.
KNOWN_RECORDS = frozenset((*range(1, 22), *range(64, 85)))


class Misc(IntEnum):
    KERNEL = 1
    USER = 2
    # Bits 13 and 14 mean something else in each type of record.
    MMAP_DATA = 1 << 13
    COMM_EXEC = 1 << 13
    FORK_EXEC = 1 << 13
    SWITCH_OUT = 1 << 13
    MMAP_BUILD_ID = 1 << 14
    SWITCH_OUT_PREEMPT = 1 << 14
    BUILD_ID_SIZE = 1 << 15


class Feature(IntEnum):
    BUILD_ID = 2
    HOSTNAME = 3
    ARCH = 6
    NRCPUS = 7
    CPUID = 9
    EVENT_DESC = 12
    AUXTRACE = 18
    CPU_PMU_CAPS = 28
    CLOCK_DATA = 29
    PMU_CAPS = 31
    # Ours. perf skips a feature that it does not know, but stops at such a record.
    TAILSNAP = 255


# Markers in a callchain.
CONTEXT_KERNEL = 2**64 - 128
CONTEXT_USER = 2**64 - 512
KERNEL_IMAGE = "[kernel.kallsyms]"  # its mapping's name, then the symbol that lies at its offset
EXCLUDE_CALLCHAIN_USER = 1 << 22  # in perf_event_attr's flags

# The bodies of records, up to any string.
MMAP = Struct("<2i3Q")  # pid, tid, start, length, offset
MMAP2 = Struct("<2i3Q24s2I")  # the same, the file's identity, protection, flags
FILE_INODE = Struct("<2I2Q")  # major, minor, inode, generation
FILE_BUILD_ID = Struct("<B3x20s")
IDS = Struct("<2i")  # pid, tid
FORK = Struct("<4iQ")  # pid, its parent, tid, its parent, time
AUX = Struct("<3Q")  # offset, size, flags
AUXTRACE = Struct("<3QI2i4x")  # size, offset, reference, queue, tid, cpu
AUXTRACE_INTEL_PT = 1
AUX_TRUNCATED = 1


class Malformed(ValueError):
    """A record or section contradicts itself."""


# What parsing raises for a bad length or count.
DAMAGE = (Malformed, error, OverflowError)


def text(data: bytes, start: int = 0) -> str:
    return data[start:].partition(b"\0")[0].decode(errors="surrogateescape")

"""Where a file keeps OpenTelemetry's thread context (OTEP 4947)."""

from ..arch import isa
from ..binaries.binary import Binary
from ..model.thread_local import ThreadLocal, TlsModel

THREAD_CONTEXT = "otel_thread_ctx_v1"
_MODELS = {
    isa.plt.TLSDESC: TlsModel.DESCRIPTOR,
    isa.plt.TPOFF64: TlsModel.INITIAL_EXEC,
    isa.plt.DTPMOD64: TlsModel.DYNAMIC,
}
_PLAUSIBLE = range(-(1 << 47), 1 << 47)


def thread_context(binary: Binary) -> ThreadLocal | None:
    found = _thread_local(binary, THREAD_CONTEXT)
    return found if found and found.offset in _PLAUSIBLE and found.slot in _PLAUSIBLE else None


def _thread_local(binary: Binary, name: str) -> ThreadLocal | None:
    elf = binary.elf
    code = next((each for each in elf.segments if each.executable), None)
    if not code or not (block_size := elf.thread_local_size()):
        return None
    symbols = (table[index] for table in binary.own_tables for index in table.indexes_of(name))
    if not (symbol := next((each for each in symbols if each.is_defined), None)):
        return None
    # A relocation that names no symbol is of the file's own block.
    for index in (*binary.dynamic_table.indexes_of(name), 0):
        for kind, model in _MODELS.items():
            for slot, addend in isa.plt.slots(elf, kind, index):
                is_exact = index and model is not TlsModel.DYNAMIC
                offset = (0 if is_exact else symbol.start) - addend
                return ThreadLocal(model, offset, slot - (code.address - code.offset))
    return ThreadLocal(TlsModel.LOCAL_EXEC, symbol.start - block_size)

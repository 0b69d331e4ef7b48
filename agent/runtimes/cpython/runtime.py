"""Recognises CPython by its exported symbols, which a stripped build keeps too."""

from ...binaries.binary import Binary
from ...model.interpreter import Interpreter, LoadedInterpreter
from ..interface import Code, FrameWeaver, Runtime
from ..memory import ProcessMemory
from . import offsets
from .offsets import NEWEST, OLDEST
from .weaver import LIBRARY, PythonWeaver

_FINAL_RELEASE = 0xF0
_SUPPORTED = f"Python frames need CPython 3.{OLDEST} to 3.{NEWEST}"


class CPythonRuntime(Runtime):
    name = "cpython"

    def interpreter(self, binary: Binary) -> Interpreter | None:
        code = _address(binary, "PyEval_EvalCode")
        if not code or (offset := binary.elf.offset_of(code)) is None:
            return None
        runtime, number = _address(binary, "_PyRuntime"), _address(binary, "Py_Version")
        if not runtime or not number or len(data := bytes(binary.elf.read(number, 4))) < 4:
            return self._refused("", f"{binary.path} is too old: {_SUPPORTED}")
        release, micro, minor, major = data
        version = f"{major}.{minor}.{micro}"
        start = bytes(binary.elf.read(runtime, offsets.DEBUG_OFFSETS_BYTES))
        if major != 3 or not OLDEST <= minor <= NEWEST:
            why = f"is unknown: {_SUPPORTED}"
        elif release != _FINAL_RELEASE:
            why = "is a pre-release, whose structures may differ"
        elif offsets.is_free_threaded(start):
            why = "is a free-threaded build, which is not supported"
        elif found := offsets.FIXED.get(minor) or offsets.published(minor, start):
            words, path = tuple(found.at(runtime)), binary.path.encode()
            return Interpreter(
                self.name, version, "walk_cpython", words, path, code - offset, language="Python"
            )
        else:
            why = "describes its structures in an unknown way"
        return self._refused(version, f"CPython {version} {why}")

    def _refused(self, version: str, why: str) -> Interpreter:
        return Interpreter(self.name, version, refusal=why, language="Python")

    def weaver(self, loaded: LoadedInterpreter, memory: ProcessMemory) -> FrameWeaver | None:
        return PythonWeaver(loaded.pid, loaded.interpreter.facts.decode(errors="replace"), memory)

    def is_internal(self, code: Code) -> bool:
        """The C extensions of the standard library and of installed packages."""
        return bool(LIBRARY.search(code.path))


def _address(binary: Binary, name: str) -> int:
    symbols = (each for table in binary.own_tables for each in table.search(name))
    return next((each.start for each in symbols if each.name == name and each.is_defined), 0)

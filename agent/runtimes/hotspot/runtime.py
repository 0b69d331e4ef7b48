"""HotSpot as a runtime."""

import logging
import re

import msgspec

from ...binaries.binary import Binary
from ...model.interpreter import Interpreter, LoadedInterpreter
from ..interface import Code, FrameWeaver, Runtime
from ..memory import ProcessMemory
from . import library
from .structs import UnreadableError
from .weaver import JavaWeaver

log = logging.getLogger(__name__)

# The native halves of the JDK's own classes.
_JDK_LIBRARY = re.compile(r"/lib(?:java|jli|jimage|nio|net|extnet|zip|verify|management\w*)\.so\b")


class HotSpotRuntime(Runtime):
    name = library.NAME

    def interpreter(self, binary: Binary) -> Interpreter | None:
        return library.recognise(binary)

    def weaver(self, loaded: LoadedInterpreter, memory: ProcessMemory) -> FrameWeaver | None:
        try:
            found = msgspec.msgpack.decode(loaded.interpreter.facts, type=library.Library)
            return JavaWeaver(found, loaded.bias, memory)
        except (msgspec.DecodeError, UnreadableError):
            log.warning("the JVM's memory cannot be read, so a trace has no Java frames")
            return None

    def is_internal(self, code: Code) -> bool:
        return library.is_libjvm(code.path) or bool(_JDK_LIBRARY.search(code.path))

"""From the address of a `Method` to its class, name, file and line."""

import re
from dataclasses import dataclass

from ....exporters.text import printable
from .streams import Stream, first_line
from .structs import UnreadableError, Vm

_MAX_NAME = 512
_FIRST_LINE_BYTES = 11
_HAS_LINES = 1
_ACC_NATIVE = 0x100
_BUILT_IN_LOADERS = 3  # boot, platform and application, which are made first and never go
_MAX_LOADERS = 512
# A hidden class's name ends with its address, and a lambda's also with a serial number.
_GENERATED_SUFFIX = re.compile(r"(?:(?<=\$\$Lambda)\$\d+)?[+/]0x[0-9a-f]+$")
_JDK = re.compile(r"(?:java|jdk|sun|com\.sun|javax\.(?:crypto|net|security|management|naming))\.")


@dataclass(frozen=True, slots=True)
class Method:
    name: str  # shop.Cart.total
    file: str  # shop/Cart.java
    line: int  # of its first statement; 0 if the class has no lines
    bytecodes: range  # their addresses
    cache: int  # its class's ConstantPoolCache, which each of its interpreted frames points to
    is_native: bool
    is_permanent: bool  # its class can never be unloaded

    @property
    def is_internal(self) -> bool:
        return bool(_JDK.match(self.name)) or "$$Lambda." in self.name


class Methods:
    def __init__(self, vm: Vm, version: int, boot_loader: int) -> None:
        self._vm, self._version, self._boot_loader = vm, version, boot_loader
        self._found: dict[int, Method | None] = {}
        self._permanent: dict[int, bool] = {}

    def at(self, address: int) -> Method | None:
        if address not in self._found:
            try:
                self._found[address] = self._read(address)
            except UnreadableError:
                self._found[address] = None
        return self._found[address]

    def __len__(self) -> int:
        return len(self._found)

    def compile_id(self, address: int) -> int | None:
        """Of the code that the method runs, if it is compiled. Each call reads it anew."""
        try:
            code = self._vm.fresh_field(address, "Method::_code")
            return self._vm.fresh_field(code, "nmethod::_compile_id", 4) if code else None
        except UnreadableError:
            return None

    def _read(self, address: int) -> Method:
        vm = self._vm
        constant = vm.field(address, "Method::_constMethod")
        pool = vm.field(constant, "ConstMethod::_constants")
        holder = vm.field(pool, "ConstantPool::_pool_holder")
        class_name = self._symbol(vm.field(holder, "Klass::_name"))
        name = self._pooled(pool, vm.field(constant, "ConstMethod::_name_index", 2))
        source = self._pooled(pool, vm.field(pool, "ConstantPool::_source_file_name_index", 2))
        if not name:
            raise UnreadableError
        class_name = _GENERATED_SUFFIX.sub("", class_name)
        start = constant + vm.size("ConstMethod")
        bytecodes = range(start, start + vm.field(constant, "ConstMethod::_code_size", 2))
        return Method(
            f"{class_name.replace('/', '.')}.{name}",
            source and class_name[: class_name.rfind("/") + 1] + source,
            self._line(constant, bytecodes.stop),
            bytecodes,
            vm.field(pool, "ConstantPool::_cache"),
            bool(vm.field(address, "Method::_access_flags", 2) & _ACC_NATIVE),
            self._is_permanent(vm.field(holder, "Klass::_class_loader_data")),
        )

    def _pooled(self, pool: int, index: int) -> str:
        vm = self._vm
        if index >= vm.field(pool, "ConstantPool::_length", 4):
            raise UnreadableError
        return self._symbol(vm.number(pool + vm.size("ConstantPool") + index * 8)) if index else ""

    def _symbol(self, address: int) -> str:
        vm = self._vm
        length = min(vm.field(address, "Symbol::_length", 2), _MAX_NAME)
        return printable(vm.read(address + vm.offset("Symbol::_body"), length), _MAX_NAME)

    def _line(self, constant: int, start: int) -> int:
        vm = self._vm
        flags = vm.offset("ConstMethod::_flags", "ConstMethod::_flags._flags")
        if not vm.number(constant + flags, 1) & _HAS_LINES:
            return 0
        return first_line(Stream(vm.read(start, _FIRST_LINE_BYTES), self._version))

    def _is_permanent(self, loader: int) -> bool:
        if loader not in self._permanent:
            self._permanent[loader] = not self._is_hidden(loader) and self._is_built_in(loader)
        return self._permanent[loader]

    def _is_built_in(self, loader: int) -> bool:
        """The JVM's list of loaders runs from the youngest to the oldest."""
        rank = 0
        for _ in range(_MAX_LOADERS):
            rank += not self._is_hidden(loader)
            if loader == self._boot_loader or rank > _BUILT_IN_LOADERS:
                return rank <= _BUILT_IN_LOADERS
            loader = self._vm.field(loader, "ClassLoaderData::_next")
        return False

    def _is_hidden(self, loader: int) -> bool:
        """Whether it holds one hidden class, which can go while its class loader stays."""
        return bool(self._vm.field(loader, "ClassLoaderData::_has_class_mirror_holder", 1))

"""Compiles BPF C with bcc, prints the result, and exits, taking LLVM with it.

This is a script for whichever interpreter has bcc, so it imports nothing else of Tailsnap's.
"""

import ctypes
import json
import sys
from importlib import import_module

NO_BCC = 3


def main() -> None:
    try:
        library = import_module("bcc.libbcc").lib
    except (ImportError, OSError):
        sys.exit(NO_BCC)
    request = json.load(sys.stdin)
    flags = (ctypes.c_char_p * len(request["flags"]))(*map(str.encode, request["flags"]))
    # bcc.BPF would do the same, and then spend a third of a second reading the kernel's symbols.
    create = library.bpf_module_create_c_from_string
    if not (module := create(request["source"].encode(), 0, flags, len(flags), True, None)):
        sys.exit(1)
    count = library.bpf_num_functions(module)
    code = {}
    for name in (library.bpf_function_name(module, index) for index in range(count)):
        start = library.bpf_function_start(module, name)
        code[name.decode()] = ctypes.string_at(start, library.bpf_function_size(module, name)).hex()
    maps = {name: _describe(library, module, name.encode()) for name in request["maps"]}
    json.dump({"maps": maps, "code": code}, sys.stdout)


def _describe(library: ctypes.CDLL, module: int, name: bytes) -> dict[str, int]:
    number = library.bpf_table_id(module, name)

    def ask(what: str) -> int:
        function = getattr(library, f"bpf_table_{what}_id")
        function.argtypes, function.restype = [ctypes.c_void_p, ctypes.c_size_t], ctypes.c_int
        return int(function(module, number))

    return {
        "fd_in_code": ask("fd"),
        "kind": ask("type"),
        "key_size": ask("key_size"),
        "value_size": ask("leaf_size"),
        "entries": ask("max_entries"),
        "flags": ask("flags"),
    }


if __name__ == "__main__":
    main()

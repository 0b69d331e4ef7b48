"""Which machine code is the system's: libc, the loader, and C++'s and Rust's standard libraries."""

import posixpath
import re

from .interface import Code

_FILE = re.compile(
    r"lib(?:c|m|mvec|pthread|dl|rt|resolv|util|anl|nss_\w+|stdc\+\+|c\+\+(?:abi)?|gcc_s|unwind"
    r"|atomic|gomp|[atl]san|ubsan|jemalloc|tcmalloc\w*|mimalloc|std-[0-9a-f]+)(?:-[\d.]+)?\.so\b"
    r"|libc\.musl|ld-(?:linux|musl|[\d.]+so)|\[(?:vdso|vsyscall|uprobes|kernel)"
)
_SOURCE = re.compile(r"/include/c\+\+/|^/usr/include/(?:[\w-]+/)?bits/|^/rustc/|/rustlib/src/")
_RUST_CRATE = r"(?:std|core|alloc|hashbrown)::"
# C reserves the names that begin with two underscores. Rust's `<T as Trait>::f` is T's.
_NAME = re.compile(
    rf"__|_(?:IO|dl|Unwind|int)_|_start$|(?:<&?(?:mut )?)?{_RUST_CRATE}|operator (?:new|delete)"
    r"|<(?:\[?[A-Z]\]?|str|[iuf]\d+|[iu]size)(?: as |>)|je_|.*@plt$"
)
# What a statically linked libc calls the functions in which programs spend time.
_LIBC_FUNCTION = re.compile(
    r"(?:pthread|sem|futex|lll|epoll|sched|clock|mtx|cnd|thrd|tcache|malloc)_\w+"
    r"|mem(?:cpy|move|set|cmp|r?chr|mem)|str(?:n?(?:len|cpy|cat|cmp|casecmp|dup)|r?chr|str|to\w+)"
    r"|(?:m|c|re|sysm)alloc|c?free|qsort(?:_r)?|msort_with_tmp|v?(?:f|s|sn|d|as)?(?:print|scan)f"
    r"|(?:nano|u)?sleep|p?(?:read|write)v?(?:64)?|(?:send|recv)(?:to|from|m?msg)?|p?(?:poll|select)"
    r"|f?(?:open|close|sync|datasync|stat|lock|puts|gets)(?:at)?(?:64)?|f(?:read|write|flush|cntl)"
    r"|accept4?|connect|ioctl|wait(?:pid|4)?|v?fork|clone3?|start_thread|syscall|getaddrinfo"
    r"|m(?:un|re)?map(?:64)?|madvise|mprotect|s?brk|gettimeofday|rand(?:om)?(?:_r)?"
)


def is_system_code(code: Code) -> bool:
    if _FILE.match(posixpath.basename(code.path)):
        return True
    if _NAME.match(code.name) or _SOURCE.search(code.source):
        return True
    return bool(_LIBC_FUNCTION.fullmatch(code.name)) and _has_libc(code)


def _has_libc(code: Code) -> bool:
    tables = code.binary.tables if code.binary else ()
    return any(each.is_defined for table in tables for each in table.search("__libc_start_main"))

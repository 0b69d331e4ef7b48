"""Which functions are Go's own, by their names. A module's path need not have a dot in it."""

import re

_PACKAGES = (
    "archive bufio bytes cmp compress container context crypto database debug embed encoding "
    "errors expvar flag fmt go hash html image index internal io iter log maps math mime net os "
    "path plugin reflect regexp runtime slices sort strconv strings structs sync syscall testing "
    "text time unicode unique unsafe vendor/golang.org weak golang.org/x/sys"
)
_NAME = re.compile(
    rf"(?:{'|'.join(map(re.escape, _PACKAGES.split()))})(?:/[\w/.]+)?\.[\w(][^/]*(?:\[.*)?$"
    r"|(?:type|go):[^:]"
)
# Its assembly has functions with no package, such as aeshashbody.
_ASSEMBLY = re.compile(r"(?:^|/src/)(?:runtime|internal)/[\w/]+\.s$")


def is_standard(name: str, source: str) -> bool:
    return bool(_NAME.match(name) or _ASSEMBLY.search(source))

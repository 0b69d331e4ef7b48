"""Events that only the CPU vendor's tables name. perf carries the tables, so it is asked."""

import re
import shutil
import subprocess

from ..perf.event import Attr

_FIELD = re.compile(r"^ +(?:\{ \w+, )?(type|config[12]?)(?: \})? +(\w+)", re.MULTILINE)


def vendor_names() -> list[str]:
    return _perf("list", "--raw-dump", "pmu").stdout.split()


def vendor_attrs(name: str) -> list[Attr]:
    """What perf would open for `name`: one attr for each PMU that has it."""
    attrs: dict[int, Attr] = {}
    for block in _perf("stat", "-vv", "-e", name, "true").stderr.split("perf_event_attr:")[1:]:
        fields = _FIELD.findall(block.partition("\n---")[0])
        attr = Attr(**{field: int(value, 0) for field, value in fields})
        attrs.setdefault(attr.type, attr)  # later ones are perf's retries
    return list(attrs.values())


def _perf(*arguments: str) -> subprocess.CompletedProcess[str]:
    if perf := shutil.which("perf"):
        try:
            return subprocess.run(
                [perf, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=30,
            )
        except (OSError, subprocess.TimeoutExpired):
            pass
    return subprocess.CompletedProcess(arguments, 1, "", "")

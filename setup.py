"""What pyproject.toml cannot say: the package layout, the C extensions and the workloads."""

import os
import platform
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

ROOTS = ("agent", "bpf", "exporters")
LIBRARIES = (
    ("intel-pt.h", "ipt"),
    ("elfutils/libdw.h", "dw"),
    ("elfutils/libdw.h", "elf"),
    ("libiberty/demangle.h", "iberty"),
)
WARNINGS = ["-Wall", "-Wextra", *(["-Werror"] if os.environ.get("TAILSNAP_WERROR") else [])]


def extension(stub: Path) -> Extension:
    """`_name.pyi` describes the extension built from `_name.c` and `_name_*.c` beside it."""
    sources = [stub.with_suffix(".c"), *sorted(stub.parent.glob(f"{stub.stem}_*.c"))]
    text = "".join(source.read_text() for source in sources)
    return Extension(
        ".".join(("tailsnap", *stub.with_suffix("").parts)),
        sources=[str(source) for source in sources],
        depends=[str(header) for header in Path("agent").rglob("*.h")],
        libraries=[name for header, name in LIBRARIES if f"<{header}>" in text],
        extra_compile_args=WARNINGS,
    )


class BuildWithWorkloads(build_ext):
    """Also compiles the bundled programs, so that `tailsnap demo` needs no compiler."""

    def run(self) -> None:
        super().run()
        package = Path("." if self.inplace else f"{self.build_lib}/tailsnap", "agent/workloads")
        package.mkdir(parents=True, exist_ok=True)
        flags = ["-O2", "-g", "-fno-omit-frame-pointer", "-pthread", *WARNINGS]
        for source in Path("agent/workloads").glob("*.c"):
            program = package / f"{source.stem}.bin"
            self.spawn([os.environ.get("CC", "cc"), *flags, str(source), "-o", str(program)])


extensions = [extension(stub) for root in ROOTS for stub in sorted(Path(root).rglob("_*.pyi"))]
setup(
    package_dir={f"tailsnap.{root}": root for root in ROOTS},
    packages=[f"tailsnap.{name}" for name in find_packages() if name.split(".")[0] in ROOTS],
    package_data={
        "": ["py.typed", "*.pyi"],
        "tailsnap.bpf": ["**/*.c", "**/*.h"],
        "tailsnap.exporters.page": ["*.html", "*.css", "*.js"],
    },
    ext_modules=[
        each for each in extensions if "ipt" not in each.libraries or platform.machine() == "x86_64"
    ],
    cmdclass={"build_ext": BuildWithWorkloads},
)

"""Runs tests/targets/java on a JVM."""

import hashlib
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from .live import started
from .programs import ROOT, TARGETS, build, require

SOURCES = TARGETS / "java/shop"
TRIGGER = "Java_shop_Server_serve"
_CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "tailsnap/jdks")


def jdk(version):
    """The distribution's, or the one that tests/e2e/install-jdks has fetched."""
    homes = [*Path("/usr/lib/jvm").glob(f"*-{version}-*"), _CACHE / f"{version}/lib/jvm"]
    home = next((each for each in homes if (each / "bin/javac").exists()), None)
    require(home, f"JDK {version}")
    return home


def _classes(home):
    sources = sorted(SOURCES.glob("*.java"))
    key = hashlib.sha1(b"".join(each.read_bytes() for each in sources)).hexdigest()[:12]
    classes = ROOT / "build/targets" / key
    if not classes.exists():
        partial = classes.with_name(f"partial-{os.getpid()}")
        subprocess.run([home / "bin/javac", "--release", "17", "-d", partial, *sources], check=True)
        partial.rename(classes)
    return classes


def command(version, *flags):
    home = jdk(version)
    includes = f"-I{home}/include", f"-I{home}/include/linux"
    library = build("java/serve.c", "-shared", "-fPIC", *includes, name="libserve.so")
    options = "-Xmx96m", "--enable-native-access=ALL-UNNAMED", *flags
    return [home / "bin/java", *options, "-cp", _classes(home), "shop.Server", library]


@contextmanager
def shop(version, *flags):
    with started(*command(version, *flags)) as process:
        [process.port] = process.ask()
        yield process

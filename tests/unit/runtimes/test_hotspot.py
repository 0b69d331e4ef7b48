"""What needs no JVM: telling its versions apart, and refusing names that may be stale."""

from types import SimpleNamespace

import pytest

from support.programs import build
from tailsnap.agent.binaries.binary import Binary
from tailsnap.agent.binaries.elf import Elf
from tailsnap.agent.runtimes.hotspot.code_cache import Blob, CompiledMethod
from tailsnap.agent.runtimes.hotspot.frames import JavaFrames, Stamp
from tailsnap.agent.runtimes.hotspot.library import recognise
from tailsnap.agent.runtimes.hotspot.methods import Method
from tailsnap.agent.runtimes.hotspot.stacks import Generated, Interpreted
from tailsnap.agent.runtimes.hotspot.streams import Stream

OWN, PLUGIN = 0x1000, 0x2000
STAMP = Stamp(compile_id=50, unloads=3, operation=0)


@pytest.mark.parametrize(
    ("version", "why"), [("11.0.2+9", "HotSpot 11.0.2+9"), ("21+35", "stripped")]
)
def test_a_jvm_that_cannot_be_read_is_refused_with_the_reason(tmp_path, version, why):
    source = tmp_path / "jvm.c"
    source.write_text(
        f'void *gHotSpotVMStructs; const char s[] = "Server VM ({version}) for linux";'
    )
    library = build(source, "-shared", "-fPIC", name="libjvm.so")
    found = recognise(Binary(Elf(library.read_bytes(), str(library)), None, None))
    assert not found.program
    assert why in found.refusal


@pytest.mark.parametrize(
    ("version", "data", "number"),
    [(17, b"\xbf", 191), (17, b"\xc0\x01", 256), (21, b"\xbf", 190), (21, b"\xc0\x02", 255)],
)
def test_compressed_numbers_have_no_zero_byte_in_later_versions(version, data, number):
    assert Stream(data, version).unsigned() == number


def frames(unloads, compile_id=None):
    known = {
        OWN: Method("shop.Cart.total", "", 0, range(0), 0, False, is_permanent=True),
        PLUGIN: Method("shop.Plugin.run", "", 0, range(0), 0, False, is_permanent=False),
    }
    code = SimpleNamespace(is_site=lambda *_: True, scopes=lambda *_: [])
    methods = SimpleNamespace(at=known.get, compile_id=lambda _: compile_id)
    return JavaFrames(code, methods, lambda: unloads)


def compiled(method, compile_id):
    details = CompiledMethod(method, compile_id, 0, (0, 0), 0, range(0), 0, 0)
    return Generated(Blob("nmethod", range(99), 16, 8, details), 40, is_calling=True)


def test_code_that_was_compiled_after_the_sample_did_not_run():
    assert frames(3).generated(compiled(OWN, 50), STAMP)[0].name == "shop.Cart.total"
    assert frames(3).generated(compiled(OWN, 51), STAMP) is None


def test_after_an_unloading_only_classes_known_to_be_older_keep_their_names():
    assert frames(3).interpreted(Interpreted(PLUGIN), STAMP).name == "shop.Plugin.run"
    assert frames(4).interpreted(Interpreted(OWN), STAMP).name == "shop.Cart.total"
    assert frames(4).interpreted(Interpreted(PLUGIN), STAMP).name == "[unknown]"
    assert frames(4, 51).interpreted(Interpreted(PLUGIN), STAMP).name == "[unknown]"
    assert frames(4, 50).interpreted(Interpreted(PLUGIN), STAMP).name == "shop.Plugin.run"
    assert frames(4).generated(compiled(PLUGIN, 50), STAMP)[0].name == "[unknown]"


def test_code_that_its_method_still_runs_keeps_its_name_after_an_unloading():
    assert frames(4, 40).generated(compiled(PLUGIN, 40), STAMP)[0].name == "shop.Plugin.run"
    assert frames(4, 45).generated(compiled(PLUGIN, 40), STAMP)[0].name == "[unknown]"
    assert frames(4, 40).generated(compiled(PLUGIN, 40), None)[0].name == "[unknown]"

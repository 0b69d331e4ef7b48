"""Which files are CPython, and where each keeps its fields."""

import re
import subprocess

import pytest

from support.programs import ROOT
from support.pythons import check_offsets, python, recognised
from tailsnap.agent.config.trigger_spec import parse_trigger_spec
from tailsnap.agent.errors import InputError
from tailsnap.agent.runtimes.cpython.offsets import Offsets
from tailsnap.agent.triggers.scripts import refuse_script


@pytest.mark.parametrize("version", ["system", "3.14"])
def test_the_offsets_are_those_of_the_headers(version):
    check_offsets(python(version))


def test_the_program_takes_the_offsets_in_the_same_order():
    source = (ROOT / "bpf/src/runtimes/cpython.c").read_text()
    fields = re.search(r"struct py_offsets {(.*?)}", source, re.DOTALL)[1]
    assert tuple(re.findall(r"(\w+)[,;]", fields)) == Offsets._fields


def test_other_programs_are_not_python():
    assert recognised("/bin/ls") is None


@pytest.mark.parametrize(
    ("version", "runtime", "why"),
    [
        (None, "", "is too old"),
        (0x031000F0, "", "CPython 3.16.0 is unknown"),
        (0x030F00B1, "", "pre-release"),
        (0x030E00F0, r"xdebugpy\0\0\0\0\0\0\0\0\1", "free-threaded"),
        (0x030E00F0, "xdebugpy", "in an unknown way"),
    ],
)
def test_an_unknown_build_is_refused(tmp_path, version, runtime, why):
    source = f'void PyEval_EvalCode(void) {{}}\nchar _PyRuntime[2048] = "{runtime}";\n'
    source += f"const unsigned long Py_Version = {version};\n" if version else ""
    library = tmp_path / "libpython.so"
    subprocess.run(["gcc", "-shared", "-xc", "-", "-o", library], input=source.encode(), check=True)
    found = recognised(library)
    assert not found.program
    assert why in found.refusal


@pytest.mark.parametrize(
    "text", ["app.py:handle", "/srv/app.py:Cart.total", "line:app.py:12", "server.js:handle"]
)
def test_a_script_is_no_trigger(text):
    with pytest.raises(InputError, match="cannot be a trigger") as refusal:
        refuse_script(parse_trigger_spec(text))
    assert "auto:request" in refusal.value.next_step


@pytest.mark.parametrize("text", ["libpy.so:handle", "line:app.c:12", "main.py"])
def test_native_triggers_pass(text):
    assert refuse_script(parse_trigger_spec(text)) is None

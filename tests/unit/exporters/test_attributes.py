import ast
import re
from pathlib import Path

from tailsnap.exporters import attributes

ROOT = Path(attributes.__file__).parents[1]
NAMES = {value for name, value in vars(attributes).items() if name.isupper()}
NOT_ATTRIBUTES = re.compile(r"tailsnap\.(log$|agent\b|bpf\b|exporters\b)")


def is_name(text):
    ours = re.fullmatch(r"tailsnap\.[\w.-]*", text) and not NOT_ATTRIBUTES.match(text)
    return ours or text in NAMES


def test_no_other_source_file_spells_a_span_name_or_attribute():
    files = {path for top in ("agent", "bpf", "exporters") for path in (ROOT / top).rglob("*.py")}
    spelling = {
        str(path.relative_to(ROOT))
        for path in files
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and is_name(node.value)
    }
    assert spelling == {"exporters/attributes.py"}

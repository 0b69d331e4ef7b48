import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_no_public_class_name_is_defined_twice():
    places = defaultdict(list)
    for package in ("agent", "bpf", "exporters"):
        for path in (ROOT / package).rglob("*.py"):
            for node in ast.parse(path.read_bytes()).body:
                if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                    places[node.name].append(str(path.relative_to(ROOT)))
    assert "Tracer" in places
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}

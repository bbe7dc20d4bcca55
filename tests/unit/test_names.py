import ast
from collections import defaultdict

from tests.command import ROOT


def repeated_class_names(folder):
    places = defaultdict(list)
    # The public `Cell` and `Lab` have names that users already know.
    for file in sorted(set(folder.rglob("*.py")) - {folder / "api.py"}):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ClassDef):
                places[node.name].append(f"{file.relative_to(folder)}:{node.lineno}")
    return {name: found for name, found in places.items() if len(found) > 1}


def test_no_name_means_two_classes():
    assert repeated_class_names(ROOT / "matrix") == {}


def test_a_repeated_name_is_found(tmp_path):
    (tmp_path / "inner").mkdir()
    (tmp_path / "a.py").write_text("class Cell: ...\nclass Job: ...\n")
    (tmp_path / "inner/b.py").write_text("def make():\n    class Cell: ...\n")
    assert repeated_class_names(tmp_path) == {"Cell": ["a.py:1", "inner/b.py:2"]}

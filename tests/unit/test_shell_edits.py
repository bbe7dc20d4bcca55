"""What is edited in a cell's shell is never lost, and replaces nothing unasked."""

import base64

from matrix.inputs.reproducers import load_reproducer
from matrix.lab import edits
from matrix.runner.shell.edits import Edits
from tests.unit.test_projects import write

FILES = {"repro.toml": 'source = "main.c"', "main.c": '#include "a.h"\n', "a.h": "int a;\n"}


def test_changed_files_and_new_texts_are_kept_but_no_binary(tmp_path):
    write(tmp_path, FILES)
    watched, tree = Edits(tmp_path), load_reproducer(str(tmp_path)).files
    write(tmp_path, {"main.c": "edited", "a.h": FILES["a.h"], "new/notes": "text", "a.out": "\0"})
    write(tmp_path, {".mpi-matrix/cell.json": "ours"})
    assert edits.edits_among(watched.collect().files, tree) == {
        "main.c": b"edited",
        "new/notes": b"text",
    }


def test_a_name_that_leads_outside_is_dropped(tmp_path):
    write(tmp_path, FILES)
    sent = dict.fromkeys(["../above", "/top", "inside"], base64.b64encode(b"x").decode())
    assert list(edits.edits_among(sent, load_reproducer(str(tmp_path)).files)) == ["inside"]


def test_each_visit_is_saved_apart(tmp_path):
    write(tmp_path, FILES)
    tree = load_reproducer(str(tmp_path)).files
    folders = [edits.save({"main.c": text}, tmp_path, tree) for text in (b"first", b"second")]
    assert [(folder / "main.c").read_text() for folder in folders] == ["first", "second"]


def test_only_an_original_that_is_still_as_it_ran_is_offered(tmp_path):
    write(tmp_path, FILES)
    reproducer = load_reproducer(str(tmp_path))
    write(tmp_path, {"a.h": "changed since", "notes": "the user's own"})
    changed = dict.fromkeys(["main.c", "a.h", "notes"], b"edited")
    assert edits.unchanged_originals(changed, reproducer) == {"main.c": tmp_path / "main.c"}
    assert not edits.unchanged_originals(changed, load_reproducer("external32"))

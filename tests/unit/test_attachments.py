"""Reproducers as a bug tracker hands them out, and archives that must be refused."""

import gzip
import io
import lzma
import stat
import tarfile
import zipfile

import pytest

from matrix.core import paths
from matrix.core.errors import UsageError
from matrix.core.model.reproducer import ProjectOptions
from matrix.core.protocol.diagnosis import Cause, Diagnosis
from matrix.core.protocol.messages import Report
from matrix.inputs import limits, unpacking
from matrix.inputs.reproducers import Request, load_reproducer, locate
from matrix.lab.lab import Lab
from matrix.lab.worker import Outcome
from tests.command import MPICH

MAIN = "int main(void) { return 0; }\n"
SCRIPT = "mpicc bug.c && mpiexec ./a.out\n"


def entry(name, kind=tarfile.REGTYPE, target="", size=0):
    made = tarfile.TarInfo(name)
    made.type, made.linkname, made.size = kind, target, size
    return made


def pack(path, files, *entries):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, text in files.items():
                archive.writestr(name, text)
        return path
    method = {".tar": "", ".tgz": "gz"}.get(path.suffix, path.suffix[1:])
    with tarfile.open(path, f"w:{method}") as archive:
        for name, text in files.items():
            archive.addfile(entry(name, size=len(text)), io.BytesIO(text.encode()))
        for each in entries:
            archive.addfile(each)
    return path


def load(path, command=""):
    origin = locate(str(path), path.parent)
    return load_reproducer(origin, Request(ProjectOptions(command)))


def refusal(path):
    with pytest.raises(UsageError) as caught:
        load(path)
    assert str(paths.cache()) not in str(caught.value)
    return str(caught.value)


def project_files(reproducer):
    return {name: content.decode() for name, content in reproducer.files.items()}


@pytest.mark.parametrize("name", ["bug.c.txt", "bug.c (1).txt", "bug.c.TXT"])
def test_a_renamed_source_has_its_own_name_and_its_headers(here, name):
    (here / name).write_text('#include "util.h"\n#include "plain.h"\n')
    for other in ("util.h.txt", "plain.h", "unrelated.h.txt", "bug.c"):
        (here / other).write_text(other)
    loaded = load(here / name)
    assert (loaded.name, loaded.origin, loaded.entry) == ("bug", str(here / name), "bug.c")
    assert dict(loaded.files) == {
        "bug.c": (here / name).read_bytes(),
        "util.h": b"util.h.txt",
        "plain.h": b"plain.h",
    }


def test_a_renamed_script_finds_the_files_that_came_with_it(here):
    (here / "report.sh.txt").write_text(SCRIPT)
    (here / "bug.c.txt").write_text(MAIN)
    loaded = load(here / "report.sh.txt")
    assert (loaded.name, loaded.command) == ("report", "bash ./report.sh.txt")
    assert project_files(loaded)["bug.c"] == MAIN


@pytest.mark.parametrize("suffix", ["zip", "tar", "tar.gz", "tgz", "tar.bz2", "tar.xz"])
def test_each_format_is_seen_through_its_top_folder(here, suffix):
    files = {"top/a.c": MAIN, "__MACOSX/top/._a.c": "", "top/._a.c": "", ".DS_Store": ""}
    loaded = load(pack(here / f"bug.{suffix}", files))
    assert (loaded.name, dict(loaded.files)) == ("bug", {"a.c": MAIN.encode()})
    assert loaded.origin == str(here / f"bug.{suffix}")
    assert not list(paths.cache("scratch").iterdir())


def test_a_compressed_source_and_a_tarball_that_a_browser_decompressed(here):
    (here / "bug.c.gz").write_bytes(gzip.compress(MAIN.encode()))
    pack(here / "x.tar", {"bug.c": MAIN}).rename(here / "bug.tar.gz")
    for name in ("bug.c.gz", "bug.tar.gz"):
        loaded = load(here / name)
        assert (loaded.name, dict(loaded.files)) == ("bug", {"bug.c": MAIN.encode()})


def test_a_description_goes_before_a_command_a_script_and_a_source(here):
    files = {"bug.c": MAIN, "run.sh": SCRIPT, "configure": "#!/bin/sh\n"}
    described = pack(here / "a.zip", files | {"repro.toml": 'source = "bug.c"\nranks = 3'})
    assert load(described).ranks == (3,)
    plain = pack(here / "b.zip", files)
    assert load(plain, "make check").command == "make check"
    assert load(plain).command == "bash ./run.sh"
    assert project_files(load(plain)) == files


def test_a_main_source_is_built_with_the_rest_and_runs_among_the_data(here):
    files = {"src/a.c": f'#include "part.c"\n{MAIN}', "src/part.c": "", "src/util.c": ""}
    files |= {"include/util.h": "", "deck.in": "1", "plot.py": "import numpy"}
    loaded = load(pack(here / "bug.zip", files))
    variant = loaded.variants[""]
    assert (variant.source, variant.cflags) == ("src/a.c", ("-Iinclude",))
    assert loaded.sources == ("src/util.c",) and "deck.in" in loaded.data


def test_a_choice_is_listed_and_can_be_made(here):
    archive = pack(here / "bug.zip", {"top/a.c": MAIN, "top/b/b.f90": "PROGRAM b\nend"})
    said = refusal(archive)
    assert "a.c, b/b.f90" in said and "bug.zip::a.c" in said and "--command" in said
    for member in ("b/b.f90", "top/b/b.f90"):
        loaded = load_reproducer(locate(f"bug.zip::{member}", here))
        assert (loaded.name, loaded.variants[""].source) == ("bug-b", "b/b.f90")
    assert "a.c" in refusal(here / "bug.zip::aa.c")
    assert "more, notes" in refusal(pack(here / "none.zip", {"notes": "", "more": ""}))


def test_a_mistake_inside_is_named_by_the_archive(here):
    said = refusal(pack(here / "bug.zip", {"repro.toml": "rank = 2"}))
    assert "bug.zip::repro.toml" in said


@pytest.mark.parametrize("suffix", ["zip", "tar"])
@pytest.mark.parametrize("name", ["../../x.c", "a/../../x.c", "/x.c", "C:/x.c", "a.c/x.c"])
def test_a_name_that_leads_out_is_refused(here, suffix, name):
    assert repr(name) in refusal(pack(here / f"bug.{suffix}", {"a.c": MAIN, name: ""}))


@pytest.mark.parametrize(
    "entries",
    [
        [entry("bad", tarfile.SYMTYPE, "/outside")],
        [entry("bad", tarfile.SYMTYPE, "../outside")],
        [entry("self", tarfile.SYMTYPE, "."), entry("bad", tarfile.SYMTYPE, "self/..")],
        [entry("bad", tarfile.SYMTYPE, "."), entry("bad/file")],
        [entry("bad", tarfile.LNKTYPE, "missing")],
        [entry("bad", tarfile.FIFOTYPE)],
    ],
)
def test_a_link_that_leads_out_is_refused(here, entries):
    assert "'bad'" in refusal(pack(here / "bug.tar", {"a.c": MAIN}, *entries))


def test_a_zip_file_has_links_too(here):
    link = zipfile.ZipInfo("bad")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    assert "'bad' is a link" in refusal(pack(here / "bug.zip", {link: "../x"}))


def test_links_inside_stay(here):
    links = entry("soft.h", tarfile.SYMTYPE, "x.h"), entry("hard.h", tarfile.LNKTYPE, "x.h")
    loaded = load(pack(here / "bug.tgz", {"a.c": MAIN, "x.h": "x"}, *links))
    assert (loaded.files.entries["soft.h"].attributes.link, loaded.files["hard.h"]) == ("x.h", b"x")


def test_a_bomb_is_refused_from_its_header(here):
    (here / "a.tar").write_bytes(entry("huge", size=2**30 + 1).tobuf())
    assert "'huge', it passes a project's limit of 1 GiB" in refusal(here / "a.tar")
    (here / "b.tar").write_bytes(entry("name", tarfile.GNUTYPE_LONGNAME, size=2**32).tobuf())
    assert "list of files is larger" in refusal(here / "b.tar")
    (here / "c.c.xz").write_bytes(lzma.compress(bytes(2**24 + 1), preset=0))
    assert "16 MiB" in refusal(here / "c.c.xz")


@pytest.mark.parametrize("suffix", ["zip", "tgz"])
def test_the_limits_count_all_files(here, monkeypatch, suffix):
    monkeypatch.setattr(limits, "PROJECT_FILES", 3)
    monkeypatch.setattr(limits, "PROJECT_BYTES", 100)
    assert "'d', it passes" in refusal(pack(here / f"a.{suffix}", dict.fromkeys("abcd", "")))
    assert "'b', it passes" in refusal(pack(here / f"b.{suffix}", dict.fromkeys("ab", "x" * 60)))


def test_names_clash_only_on_a_disk_that_ignores_case(here, monkeypatch):
    archive = pack(here / "bug.zip", {"a.c": MAIN, "In/x": "", "in/y": ""})
    if not (here / "BUG.ZIP").exists():
        assert {"In/x", "in/y"} < load(archive).files.keys()
    monkeypatch.setattr(unpacking, "_ignores_case", lambda folder: True)
    assert "'In' and 'in'" in refusal(archive)


@pytest.mark.parametrize("suffix", ["zip", "tar", "tgz", "tar.bz2", "tar.xz"])
def test_a_download_that_was_cut_short_is_refused(here, suffix):
    whole = pack(here / f"bug.{suffix}", {"a.c": MAIN, "b.h": "b" * 600}).read_bytes()
    end = 2560 if suffix == "tar" else len(whole)
    for length in (0, 5, end // 3, end * 2 // 5, end - 1):
        (here / f"bug.{suffix}").write_bytes(whole[:length])
        assert "cannot unpack" in refusal(here / f"bug.{suffix}")


@pytest.mark.parametrize("name", ["bug.zip", "bug.zip::s/a.c", "bug.c.txt", "run.sh.txt"])
def test_reruns_follow_the_attachment_and_then_the_copy(command, here, monkeypatch, name):
    ran = []

    def run(lab, cells):
        ran.extend(cells)
        lab._record(Outcome(cells[0], Report(Diagnosis(Cause.COMPILE_ERROR))))
        return lab.results_of(cells)

    def attach(text):
        pack(here / "bug.zip", {"s/a.c": text, "s/util.c": "", "deck": ""})
        (here / "bug.c.txt").write_text(text)
        (here / "run.sh.txt").write_text(SCRIPT)

    monkeypatch.setattr(Lab, "run", run)
    attach(MAIN)
    assert f"mpi-matrix run {name} " in command(
        "run", name, "--engine=local", f"--mpi={MPICH}", status=1
    )
    attach(f"{MAIN}// edited")
    command("run", "--failed", "--engine=local", status=1)
    (here / name.partition("::")[0]).unlink()
    assert "is gone" in command("run", "--failed", "--engine=local", status=1)
    first, edited, stored = ran
    assert first.reproducer.digest != edited.reproducer.digest == stored.reproducer.digest
    assert (edited.command, edited.reproducer.sources) == (
        stored.command,
        stored.reproducer.sources,
    )
    assert first.id == stored.id

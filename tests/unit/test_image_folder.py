import io
import json
import tarfile
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from matrix.core.errors import BrokenError, UsageError
from matrix.images import transfer
from matrix.images.archive import add_file
from matrix.images.folder import ImageFolder

IMAGES = {
    "m/base:1": [b"base's", b"debian"],
    "m/a:1": [b"a's", b"debian", b"a", b"a"],
    "m/b:1": [b"b's", b"debian", b"b"],
}
A, B = ["m/base:1", "m/a:1"], ["m/base:1", "m/b:1"]


class FakeDaemon:
    """An image is the contents of its configuration and its layers."""

    def __init__(self, *tags):
        self.images, self.saves, self.api = {tag: IMAGES[tag] for tag in tags}, [], self

    def inspect(self, tag):
        return self.images.get(tag)

    def load_image(self, pieces):
        with tarfile.open(fileobj=io.BytesIO(b"".join(pieces))) as archive:
            for image in json.load(archive.extractfile("manifest.json")):
                files = map(archive.extractfile, [image["Config"], *image["Layers"]])
                (tag,) = image["RepoTags"]
                self.images[tag.removeprefix("docker.io/")] = [file.read() for file in files]
        return []


@pytest.fixture(autouse=True)
def saving(monkeypatch):
    @contextmanager
    def saved(daemon, tags):
        daemon.saves += tags
        out, first = io.BytesIO(), {}
        names = {tag: [f"{tag}-{n}/file" for n in range(len(IMAGES[tag]))] for tag in tags}
        with tarfile.open(fileobj=out, mode="w") as archive:
            for tag in tags:
                for name, content in zip(names[tag], IMAGES[tag], strict=True):
                    if first.setdefault(content, name) == name:
                        add_file(archive, name, content)
                    else:
                        link = tarfile.TarInfo(name)
                        link.type, link.linkname = tarfile.SYMTYPE, f"../../{first[content]}"
                        archive.addfile(link)
            add_file(archive, "manifest.json", transfer.manifest_of(names))
        yield io.BytesIO(out.getvalue())

    monkeypatch.setattr(transfer, "saved", saved)


def use(path, *images, daemon=None):
    """Act as a run on a new machine does. Return the tags that it built, and those it saved."""
    daemon, folder, built = daemon or FakeDaemon(), ImageFolder(path), []
    for tags in images:
        folder.provide(daemon, tags)
        built += [tag for tag in tags if tag not in daemon.images]
        daemon.images = {tag: IMAGES[tag] for tag in tags} | daemon.images
    folder.save()
    assert daemon.images.items() <= IMAGES.items()
    return built, daemon.saves


def files_in(path):
    return {file.name: file.stat().st_mtime_ns for file in path.iterdir()}


def test_a_warm_run_builds_nothing_and_leaves_the_folder_as_it_was(here):
    assert use(here / "new", A, B)[0] == ["m/base:1", "m/a:1", "m/b:1"]
    before = files_in(here / "new")
    assert use(here / "new", A, B) == ([], [])
    assert files_in(here / "new") == before
    assert len(before) == 7  # the index, three configurations and three layers


def test_another_build_gets_the_lower_layers_and_replaces_only_what_is_ours(tmp_path):
    (tmp_path / "notes").write_bytes(b"mine")
    use(tmp_path, A)
    assert use(tmp_path, B) == (["m/b:1"], ["m/b:1"])
    contents = {file.read_bytes() for file in tmp_path.iterdir()}
    assert {b"mine", b"b"} <= contents and not {b"a", b"a's"} & contents


def test_a_run_that_needs_no_image_leaves_them_all(tmp_path):
    use(tmp_path, A)
    use(tmp_path)
    assert use(tmp_path, A)[0] == []


@pytest.mark.parametrize("harm", [lambda file: file.write_bytes(b"{}"), lambda file: file.unlink()])
@pytest.mark.parametrize(
    ("start", "rebuilt"), [(b"a's", ["m/a:1"]), (b"debian", A), (b'{"m/a:1"', A)]
)
def test_what_is_damaged_is_built_again_and_mended(tmp_path, harm, start, rebuilt):
    use(tmp_path, A)
    (file,) = (each for each in tmp_path.iterdir() if each.read_bytes().startswith(start))
    harm(file)
    assert use(tmp_path, A)[0] == rebuilt
    assert use(tmp_path, A)[0] == []


def test_images_that_the_daemon_refuses_are_built_and_saved_anew(tmp_path, caplog):
    use(tmp_path, A)
    daemon = FakeDaemon()
    daemon.load_image = lambda _: [{"error": "unknown layout"}]
    assert use(tmp_path, A, daemon=daemon) == (A, sorted(A))
    assert "unknown layout" in caplog.text


def test_a_folder_that_cannot_be_written_draws_only_a_warning(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert use(tmp_path / "file", A)[0] == A
    assert "the images were not saved" in caplog.text


def test_a_login_goes_only_to_the_registry_that_is_named(monkeypatch, caplog):
    asked = []

    def login(user, password, registry, reauth):
        asked.append((user, password, registry))
        raise BrokenError("refused")

    daemon, cache = SimpleNamespace(api=SimpleNamespace(login=login)), transfer.Registry("a.io/b/c")
    transfer.log_in(daemon, cache)
    monkeypatch.setenv("MPI_MATRIX_REGISTRY_PASSWORD", "secret")
    with pytest.raises(UsageError, match="needs MPI_MATRIX_REGISTRY_USER"):
        transfer.log_in(daemon, cache)
    monkeypatch.setenv("MPI_MATRIX_REGISTRY_USER", "me")
    with pytest.raises(UsageError, match="to say where"):
        transfer.log_in(daemon, None)
    transfer.log_in(daemon, cache)
    monkeypatch.setenv("MPI_MATRIX_REGISTRY", "other.io")
    transfer.log_in(daemon, cache)
    assert asked == [("me", "secret", "a.io"), ("me", "secret", "other.io")]
    assert "refused" in caplog.text

"""A mirror and an archive on loopback, signed with a key of the test's own."""

import functools
import hashlib
import http.server
import lzma
import threading

import pysequoia
import pytest

from matrix.core.errors import BrokenError
from matrix.images import debian
from matrix.images.debian import current_index, find_index
from matrix.platforms.distribution import DISTRIBUTIONS

KEY = pysequoia.Tsk.generate("the distribution")
INDEX = "main/binary-amd64/Packages.xz"


@pytest.fixture
def publish(here, monkeypatch):
    def write(site, key=KEY, codename="bookworm", index=INDEX, fields=""):
        folder, content = here / site / "dists/bookworm", lzma.compress(site.encode())
        (folder / index).parent.mkdir(parents=True)
        (folder / index).write_bytes(content)
        text = f"Codename: {codename}\nSHA256:\n {hashlib.sha256(content).hexdigest()} 1 {index}\n"
        text = fields + text
        signed = pysequoia.sign(key.signer(), text.encode(), mode=pysequoia.SignatureMode.CLEAR)
        (folder / "InRelease").write_bytes(signed)
        return folder

    (here / "bookworm.asc").write_text(str(KEY.extract_certificate()))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=here)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("MPI_MATRIX_DEBIAN_MIRROR", f"{address}/mirror")
        monkeypatch.setattr(debian, "ARCHIVE", f"{address}/archive")
        monkeypatch.setattr(debian, "KEYS", here)
        yield write
        server.shutdown()


def served_by():
    site, index = find_index("bookworm", "amd64")
    assert site.endswith(f"/{index}")
    return index


def test_every_distribution_ships_its_keys():
    for each in DISTRIBUTIONS.values():
        keys = pysequoia.Cert.split_file(str(debian.KEYS / f"{each.codename}.asc"))
        assert keys
        # Unstable has no key of its own.
        owner = "Debian Archive" if each.rolls else each.codename
        assert all(owner in str(key.user_ids[0]) for key in keys)


def test_an_index_is_todays_until_it_expires(publish):
    publish("mirror", fields="Valid-Until: Fri, 06 Nov 2099 08:08:01 UTC\n")
    assert current_index("bookworm", "amd64") == "mirror"


def test_an_expired_index_is_not_taken_for_todays(publish):
    publish("mirror", fields="Valid-Until: Fri, 06 Nov 2020 08:08:01 UTC\n")
    with pytest.raises(BrokenError, match="expired on Fri, 06 Nov 2020"):
        current_index("bookworm", "amd64")


def test_the_archive_serves_only_what_left_the_mirror(publish):
    with pytest.raises(BrokenError, match=r"no bookworm for amd64, and Debian's archive .* failed"):
        served_by()
    publish("archive")
    assert served_by() == "archive"
    publish("mirror", index="main/binary-arm64/Packages.xz")
    assert served_by() == "archive"
    publish("mirror")
    assert served_by() == "mirror"


@pytest.mark.parametrize("site", ["mirror", "archive"])
def test_another_key_is_refused(publish, site):
    publish(site, key=pysequoia.Tsk.generate("somebody else"))
    with pytest.raises(BrokenError, match="does not have Debian's signature"):
        served_by()


def test_another_release_is_refused(publish):
    publish("mirror", codename="bullseye")
    with pytest.raises(BrokenError, match="is for bullseye, not bookworm"):
        served_by()


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ("{signed}", "Packages.xz has the checksum"),
        ("{unsigned}\n{signed}", "Packages.xz has the checksum"),
        ("{resummed}", "does not have Debian's signature"),
        ("{unsigned}", "does not have Debian's signature"),
    ],
)
def test_a_changed_index_is_refused_however_inrelease_is_edited(publish, edit, cause):
    publish("archive")
    folder, other = publish("mirror"), lzma.compress(b"other")
    old, new = (hashlib.sha256(x).hexdigest() for x in ((folder / INDEX).read_bytes(), other))
    (folder / INDEX).write_bytes(other)
    signed = (folder / "InRelease").read_text()
    unsigned = f"Codename: bookworm\nSHA256:\n {new} 1 {INDEX}\n"
    edited = edit.format(signed=signed, unsigned=unsigned, resummed=signed.replace(old, new))
    (folder / "InRelease").write_text(edited)
    with pytest.raises(BrokenError, match=cause):
        served_by()

"""Real servers and tools that tests start for themselves, on loopback."""

import contextlib
import json
import os
import socket
import subprocess
import uuid

import bcrypt

from matrix.engines import connect, installer_for
from matrix.images import network
from matrix.images.layers import Layer, RunScript
from tests.command import eventually


def docker(*arguments, check=True, env=None):
    words, variables = ["docker", *map(str, arguments)], os.environ | (env or {})
    done = subprocess.run(words, capture_output=True, text=True, env=variables)
    assert not (check and done.returncode), done.stdout[-3000:] + done.stderr
    return done


def conda_program(name):
    with connect("local") as engine:
        return installer_for(engine, None, lambda *_: None).program(name)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def running(command, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), **quiet | options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def registry(folder, read_only=False, login=None):
    port = free_port()
    storage = {"filesystem": {"rootdirectory": str(folder / "registry")}}
    storage["maintenance"] = {"readonly": {"enabled": read_only}}
    settings = {"version": 0.1, "storage": storage, "http": {"addr": f"127.0.0.1:{port}"}}
    if login:
        user, password = login
        hashed = bcrypt.hashpw(password.encode(), bcrypt.gensalt(4)).decode()
        (folder / "htpasswd").write_text(f"{user}:{hashed}\n")
        settings["auth"] = {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}}
    (folder / "registry.yml").write_text(json.dumps(settings))
    with running(["docker-registry", "serve", folder / "registry.yml"]):
        eventually(lambda: listens(port), 30)
        yield f"127.0.0.1:{port}"


@contextlib.contextmanager
def debian_with_our_certificates():
    """A plain base, as someone behind a private certificate authority would have."""
    certificates = network.ca_certificates()
    names = ["SSL_CERT_FILE", "PIP_CERT"] if certificates else []
    files = {"ca.pem": certificates}
    step = RunScript("test.sh", "cp /run/build/ca.pem /", (uuid.uuid4().hex,), files)
    layer = Layer("test", (step,), dict.fromkeys(names, "/ca.pem"))
    with connect("docker") as engine:
        tag = installer_for(engine, None, lambda *_: None).builder().build([layer])
    try:
        yield tag
    finally:
        docker("rmi", tag, check=False)


def shown_by(image, *arguments, flags=()):
    done = docker("run", "--rm", "--network=none", *flags, image, *arguments, check=False)
    return done.returncode, done.stdout


def assert_shows(image, verdict, flags=()):
    status, said = shown_by(image, flags=flags)
    assert (status, said.splitlines()[-1].split()[1]) == (int(verdict != "pass"), verdict), said

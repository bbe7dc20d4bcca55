"""What building an image asks of daemons and logins that differ from the usual ones."""

import http.server
import json
import threading
from types import SimpleNamespace
from unittest import mock

import docker
import pytest

from matrix.images import transfer
from matrix.images.builder import BuildContainer


@pytest.mark.parametrize(("option", "network"), [("name=apparmor", "host"), ("name=userns", None)])
def test_a_daemon_that_remaps_users_is_not_asked_for_the_hosts_network(option, network):
    daemon = mock.MagicMock(info={"SecurityOptions": ["name=seccomp,profile=default", option]})
    daemon.start.return_value = ("container", "link")
    with mock.patch("matrix.images.network.ca_bundle", return_value=None):
        BuildContainer(daemon, "parent", print)
    assert daemon.start.call_args.args[2].get("network_mode") == network


@pytest.mark.filterwarnings("ignore:docker-credential-absent")
def test_a_missing_credential_helper_leaves_the_answer_to_the_registry(here, monkeypatch):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.wfile.write(b'HTTP/1.0 200 OK\r\n\r\n{"error": "no registry answers"}')

    (here / "config.json").write_text(json.dumps({"credsStore": "absent"}))
    monkeypatch.setenv("DOCKER_CONFIG", str(here))
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        api = docker.APIClient(f"tcp://127.0.0.1:{server.server_port}", version="1.41")
        daemon = SimpleNamespace(api=api, emulated_platform=None)
        assert transfer.pull(daemon, "debian:12-slim") == "no registry answers"
        server.shutdown()

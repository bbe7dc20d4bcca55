"""What we ask of a daemon that is Podman or the snap, seen by a fake of its API."""

from unittest.mock import Mock, patch

import pytest

from matrix.core.errors import BrokenError
from matrix.engines.docker import DockerSession
from matrix.images.builder import BuildContainer
from matrix.images.daemon import RUN_LABEL, Daemon
from matrix.images.housekeeping import removable_names
from tests.builders import a_cell, a_plan


def a_daemon(component="Engine", **info):
    api = Mock()
    api.version.return_value = {"Components": [{"Name": component}]}
    api.create_container.return_value = {"Id": "new"}
    with patch("matrix.images.daemon.connect_to_daemon", return_value=(api, info)):
        return Daemon()


@pytest.mark.parametrize(
    ("root", "options"),
    [("/var/lib/docker", ["no-new-privileges"]), ("/var/snap/docker/common/var-lib-docker", [])],
)
def test_the_snap_is_not_asked_for_what_it_refuses_and_setpriv_does_that(root, options):
    daemon = a_daemon(DockerRootDir=root)
    DockerSession(daemon).start(a_plan(a_cell()).session)
    assert daemon.api.create_host_config.call_args.kwargs["security_opt"] == options
    assert daemon.api.create_container.call_args.args[1][:2] == ["setpriv", "--no-new-privs"]


def test_podmans_full_names_of_our_images_are_ours_and_the_users_are_not():
    tags = ["docker.io/mpi-matrix/base:1", "localhost/mpi-matrix/base:2", "docker.io/me/mine:1"]
    assert removable_names({"RepoTags": tags}) == ["mpi-matrix/base:1", "mpi-matrix/base:2"]


def test_only_old_containers_of_ours_that_do_not_run_are_abandoned():
    daemon = a_daemon()
    daemon.api.networks.return_value = []
    daemon.api.containers.return_value = [
        {"Id": state + run, "State": state, "Created": 0, "Labels": {RUN_LABEL: run}}
        for state in ("running", "dead", "stopped")
        for run in ("1", "")
    ]
    daemon.remove_abandoned()
    removed = [call.args[0] for call in daemon.api.remove_container.call_args_list]
    assert removed == ["dead1", "stopped1"]


def test_a_podman_that_would_drop_a_layers_variables_builds_nothing():
    daemon = a_daemon("Podman Engine", ServerVersion="4.3.1")
    with pytest.raises(BrokenError, match=r"Podman 4\.3\.1 cannot build.*--image-cache"):
        BuildContainer(daemon, "parent", print)
    daemon.api.create_container.assert_not_called()

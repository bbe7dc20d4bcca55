"""A real Slurm of two nodes, all on this machine and on loopback."""

import contextlib
import getpass
import os
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.command import eventually
from tests.real.services import free_port, running

NODES = ("n1", "n2")


@contextlib.contextmanager
def slurm():
    """Gives the variables with which its commands find it."""
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as servers:
        (folder := Path(name)).chmod(0o755)
        (folder / "key").write_bytes(os.urandom(64))
        (folder / "key").chmod(0o600)
        files = {"key-file": "key", "socket": "munge", "pid-file": "pid", "seed-file": "seed"}
        options = [f"--{option}={folder / file}" for option, file in files.items()]
        servers.enter_context(running(["munged", "--foreground", "--force", *options]))
        eventually((folder / "munge").exists, 30)
        (folder / "slurm.conf").write_text(_configuration(folder))
        variables = {"SLURM_CONF": str(folder / "slurm.conf")}
        for command in [["slurmctld", "-D"], *(["slurmd", "-D", "-N", node] for node in NODES)]:
            servers.enter_context(running(command, env=os.environ | variables))
        eventually(lambda: ask(variables, "sinfo", "-h", "-t", "idle", "-o", "%D") == ["2"], 90)
        yield variables


def ask(variables, *command):
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    return done.stdout.split()


def _configuration(folder):
    host, user = socket.gethostname().partition(".")[0], getpass.getuser()
    settings = {
        "ClusterName": "test",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmctldPort": free_port(),
        "SlurmUser": user,
        "SlurmdUser": user,
        "AuthInfo": f"socket={folder}/munge",
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "StateSaveLocation": folder,
        "SlurmdSpoolDir": f"{folder}/%n",
        "SlurmctldPidFile": f"{folder}/slurmctld.pid",
        "SlurmdPidFile": f"{folder}/%n.pid",
        "ProctrackType": "proctrack/linuxproc",
        "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
        "SlurmdParameters": "config_overrides",
        "MpiDefault": "pmi2",
    }
    lines = [f"{key}={value}" for key, value in settings.items()]
    lines += [
        f"NodeName={node} NodeHostname={host} NodeAddr=127.0.0.1 Port={free_port()} CPUs=2"
        for node in NODES
    ]
    return "\n".join([*lines, "PartitionName=all Nodes=ALL Default=YES", ""])

"""Runs a bundle as the reader of a bug report would: with nothing but its declared needs."""

import contextlib

from matrix.core.protocol.container import HEAD, ContainerSpec
from matrix.engines.daemon import Daemon, daemon_faults


def run_bundle(daemon: Daemon, image: str, arguments: list[str], spec: ContainerSpec) -> str:
    """Return its output. The spec's limits hold, since it is still somebody else's code."""
    api = daemon.api
    with daemon_faults("running the bundle"), contextlib.ExitStack() as cleanup:
        network = ""
        if spec.peers:
            network = daemon.create_network()
            cleanup.callback(daemon.remove_network, network)

        def create(words: list[str], host: str, volumes_from: list[str]) -> str:
            needs = spec.sdk_arguments()
            needs |= {"network_mode": network or "none", "volumes_from": volumes_from}
            named = {}
            if network:
                endpoint = {network: api.create_endpoint_config(aliases=[host])}
                networking = api.create_networking_config(endpoint)
                named = {"hostname": host, "networking_config": networking}
            container = daemon.create_as_it_is(image, words, needs, **named)
            cleanup.callback(daemon.remove, container)
            return container

        head = create(arguments, HEAD, [])
        for peer in spec.peers:
            api.start(create(["node"], peer, [head]))
        output = api.attach(head, stream=True)
        api.start(head)
        return b"".join(output).decode(errors="replace")

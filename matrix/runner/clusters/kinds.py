"""Picks the class for a cluster's kind of set-up."""

from pathlib import Path

from matrix.core.protocol.cluster import ClusterSpec
from matrix.runner.clusters.cluster import Cluster


def open_cluster(spec: ClusterSpec, root: Path) -> Cluster:
    setup = spec["setup"]
    match setup["kind"]:
        case "plain":
            return Cluster(spec, root)
        case "guests":
            from matrix.runner.clusters.guests import GuestCluster

            return GuestCluster(spec, setup, root)
        case "checkpoint":
            from matrix.runner.clusters.checkpoint import CheckpointCluster

            return CheckpointCluster(spec, root)

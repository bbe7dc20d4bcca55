"""Runs `mpi-matrix` as if its daemon reported 8 GiB of memory, as a laptop's does."""

from typing import Any
from unittest import mock

from docker import APIClient

from matrix.cli.main import main
from matrix.core.model.host import GIB

_true_info = APIClient.info


def _small_info(client: APIClient) -> dict[str, Any]:
    return {**_true_info(client), "MemTotal": 8 * GIB}


if __name__ == "__main__":
    with mock.patch.object(APIClient, "info", _small_info):
        main()

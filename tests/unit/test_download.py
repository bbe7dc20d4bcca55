import http.server
import threading

import pytest

from matrix.core.errors import BrokenError
from matrix.images import network


def test_a_download_that_breaks_off_is_named():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 1000\r\n\r\nhalf")

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with pytest.raises(BrokenError, match=r"cannot download mpi\.tar: .*IncompleteRead"):
            network.download(f"http://127.0.0.1:{server.server_port}/mpi.tar")
        server.shutdown()

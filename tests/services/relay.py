"""A relay in front of PostgreSQL, for connections without TLS."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


class Relay(socketserver.ThreadingTCPServer):
    """Counts ``round_trips``, and cuts the connection at a chosen one.

    That is the one that brings ``cut_in`` to 0; only those that hold ``marker`` count. It still
    reaches the server if ``delivers``.
    """

    daemon_threads = True

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), None)
        self.upstream_port, self.round_trips = upstream_port, 0
        self.cut_in, self.marker, self.delivers, self.stays_down = -1, b"", False, False

    def url(self, metastore):
        """``metastore`` by way of this relay."""
        relayed = metastore.replace(f":{self.upstream_port}/", f":{self.server_address[1]}/")
        return f"{relayed}&sslmode=disable"

    def finish_request(self, client, _address):
        if self.stays_down and self.cut_in == 0:
            return
        with socket.create_connection(("127.0.0.1", self.upstream_port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._answer, args=(server, client), daemon=True).start()
            while request := client.recv(65536):
                self.round_trips += 1
                is_cut = self.marker in request and self.cut_in == 1
                self.cut_in -= self.marker in request and self.cut_in > 0
                if is_cut:
                    client.shutdown(socket.SHUT_RDWR)
                if self.delivers or not is_cut:
                    server.sendall(request)
            with suppress(OSError):
                server.shutdown(socket.SHUT_WR)

    @staticmethod
    def _answer(server, client):
        with suppress(OSError):
            while answer := server.recv(65536):
                client.sendall(answer)


@contextmanager
def running_relay(upstream_port):
    with Relay(upstream_port) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()

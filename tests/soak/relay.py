"""The network between one agent and its collector, which can be broken."""

import contextlib
import select
import socket
import threading
import time


class Relay:
    def __init__(self, target):
        self._target, self._server = target, socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._server.getsockname()[1]}"
        self.up = self.down = True
        """Whether bytes pass, to the collector and from it. Others wait, as they do for a retransmission."""
        self._era = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def reset(self):
        """Close every connection, and lose what was on its way."""
        self._era += 1

    def _accept(self):
        while True:
            threading.Thread(target=self._carry, args=(self._server.accept()[0],), daemon=True).start()

    def _carry(self, near):
        era = self._era
        with near, contextlib.suppress(OSError):
            while not self.up and era == self._era:
                time.sleep(0.1)
            with socket.create_connection(self._target) as far:
                for end in (near, far):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while era == self._era:
                    passing = [near] * self.up + [far] * self.down
                    for source in select.select(passing, [], [], 0.1)[0]:
                        if era != self._era or not (data := source.recv(65536)):
                            return
                        (far if source is near else near).sendall(data)

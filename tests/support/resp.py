"""Redis's protocol on a bare socket, and a real Redis to compare with."""

import socket
import subprocess
from contextlib import contextmanager, suppress

from . import as_bytes, program, wait_for


def packed(*words):
    words = [as_bytes(str(w) if isinstance(w, int) else w) for w in words]
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(w), w) for w in words)


class Line:
    """One connection. A reply is its type's byte and its content, so that both can be compared."""

    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=20)
        self.stream = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stream.close()
        self.socket.close()

    def ask(self, *words):
        self.socket.sendall(packed(*words))
        return self.read()

    def read(self):
        line = self.stream.readline()
        assert line.endswith(b"\r\n"), line
        kind, rest = line[:1].decode(), line[1:-2]
        if kind == "$" and rest != b"-1":
            return kind, self.stream.read(int(rest) + 2)[:-2]
        if kind in "*%":
            return kind, [self.read() for _ in range(int(rest) * (1 + (kind == "%")))]
        return kind, rest.split()[0] if kind == "-" else rest  # errors agree in their code

    def rest(self):
        with suppress(ConnectionResetError):
            return self.stream.read()
        return b""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command, port, **options):
    quiet = subprocess.DEVNULL
    with subprocess.Popen(list(map(str, command)), stdout=quiet, stderr=quiet, **options) as server:
        try:
            wait_for(lambda: listens(port) or server.poll() is not None, 60)
            assert server.poll() is None, command
            yield port
        finally:
            server.kill()


def real_redis(folder):
    port = free_port()
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
    return running(command, port, cwd=folder)

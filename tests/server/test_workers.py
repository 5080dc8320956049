"""The server's processes: how they start, are replaced, and end."""

import os
import signal
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from support import nightkv, put, wait_for
from support.resp import Line, listens, packed
from support.serving import get, new_certificate, read_reply, serving

KEY = "/v1/shop/keys/k"
BODY = b'{"keys":["k"]}'
POST = b"POST /v1/shop/lookup HTTP/1.1\r\nContent-Length: %d\r\n" % len(BODY)


@pytest.fixture(scope="module")
def shared_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    put(root / "shop", {"k": "v"}, "v1")
    return root


def with_settings(folder, code):
    """A prefix for the command, that runs some code in the supervisor first."""
    (script := folder / "launch.py").write_text(
        "import sys\n"
        "from nightkv.server import pool\n"
        "from nightkv.tools.cli import main\n"
        f"if __name__ == '__main__': {code}; main(sys.argv[2:])"
    )
    return sys.executable, script


def test_a_dead_worker_is_replaced_and_its_counts_stay(shared_root):
    with serving(shared_root) as server:
        server.ask(KEY)
        assert server.metric("hits_total") == 1
        server.workers[0].kill()
        wait_for(lambda: _answers(server))
        assert server.metric("hits_total") == 1
        assert "ended (signal 9)" in server.log


def test_the_log_says_what_a_bus_error_means(shared_root):
    with serving(shared_root) as server:
        server.ask(KEY)
        server.workers[0].send_signal(signal.SIGBUS)
        wait_for(lambda: "a file that it served was cut short" in server.log)


def test_a_hung_worker_is_replaced_and_an_idle_one_is_not(shared_root, tmp_path):
    prefix = with_settings(tmp_path, "pool.HUNG_SECONDS = 4")
    with serving(shared_root, "--workers", 2, prefix=prefix) as server:
        server.ask(KEY)
        hung, idle = server.workers
        hung.suspend()
        wait_for(lambda: not _runs(hung) and len(server.workers) == 2)
        assert idle in server.workers and server.ask(KEY).body == b"v"
        assert f"worker {hung.pid} ended (it hung for 4 seconds)" in server.log


def _answers(server):
    with suppress(ConnectionError):
        return server.ask("/healthz").status == 200


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_workers_finish_running_requests_and_end_with_their_supervisor(shared_root, ending):
    with (
        serving(shared_root, "--workers", 2) as server,
        server.socket() as slow,
        slow.makefile("rb") as stream,
    ):
        wait_for(lambda: len(server.workers) == 2)
        family = psutil.Process(server.process.pid).children()
        with server.socket() as idle, idle.makefile("rb") as idle_stream:
            idle.sendall(get(KEY))
            slow.sendall(POST + b"Expect: 100-continue\r\n\r\n")
            assert (read_reply(idle_stream).status, read_reply(stream).status) == (200, 100)
            server.process.send_signal(ending)
            assert idle_stream.read() == b""
        slow.sendall(BODY)
        assert read_reply(stream).json["values"] == ["v"]
        slow.shutdown(socket.SHUT_WR)
        assert server.process.wait(20) == (-ending if ending == signal.SIGKILL else 0)
        wait_for(lambda: not any(map(_runs, family)))


def _runs(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def test_a_redis_command_that_is_half_sent_at_the_end_is_answered(shared_root):
    with serving(shared_root, "--redis-port", 0) as server, Line(server.redis_port) as line:
        command = packed("GET", "shop:k")
        line.socket.sendall(command + command[:9])
        assert line.read() == ("$", b"v")
        server.process.terminate()
        wait_for(lambda: not listens(server.port))
        line.socket.sendall(command[9:])
        assert (line.read(), line.rest()) == (("$", b"v"), b"")


@pytest.mark.parametrize("has_served", [False, True])
def test_ctrl_c_reaches_every_process_and_ends_them_quietly(shared_root, has_served):
    with serving(shared_root, "--workers", 2, prefix=["setsid"]) as server:
        wait_for(lambda: _answers(server) if has_served else server.workers)
        os.killpg(server.process.pid, signal.SIGINT)
        assert server.process.wait(20) == 0
        assert "worker" not in server.log


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_worker_that_will_not_end_is_killed(shared_root, tmp_path, ending):
    """At once by a second Ctrl-C, and otherwise when its time is up."""
    seconds = 100 if ending == signal.SIGINT else 0
    prefix = with_settings(tmp_path, f"pool.DRAIN_SECONDS = {seconds}")
    with serving(shared_root, prefix=prefix) as server:
        server.ask(KEY)
        (worker,) = server.workers
        worker.suspend()
        server.process.send_signal(ending)
        wait_for(lambda: not psutil.Process(server.process.pid).net_connections())
        server.process.send_signal(ending)
        assert server.process.wait(20) == 0 and not _runs(worker)


def test_sighup_replaces_the_workers_and_loses_no_request_or_count(shared_root):
    def ask_until_done():
        asked = 0
        while not done.is_set():
            assert server.ask(KEY).body == b"v"
            asked += 1
        return asked

    done = threading.Event()
    with serving(shared_root, "--workers", 2) as server, ThreadPoolExecutor(3) as threads:
        wait_for(lambda: _answers(server))
        old = server.workers
        clients = [threads.submit(ask_until_done) for _ in range(3)]
        server.process.send_signal(signal.SIGHUP)
        try:
            wait_for(lambda: not any(map(_runs, old)))
        finally:
            done.set()
        asked = sum(client.result() for client in clients)
        wait_for(lambda: server.metric("hits_total") == asked)
        assert len(server.workers) == 2


def test_sighup_takes_a_new_certificate_but_not_a_broken_one(shared_root, tmp_path):
    def served():
        return ssl.get_server_certificate(("127.0.0.1", server.port), timeout=20)

    certificate, key = new_certificate(tmp_path)
    with serving(shared_root, "--tls-certificate", certificate, "--tls-key", key) as server:
        first = served()
        certificate.write_text("half written")
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "could not start (--tls-certificate" in server.log)
        assert served() == first
        old = server.workers
        new_certificate(tmp_path)
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: not any(map(_runs, old)))
        assert served() == certificate.read_text() != first


def test_a_tls_handshake_that_is_under_way_at_the_end_gets_its_reply(shared_root, tmp_path):
    certificate, key = new_certificate(tmp_path)
    context = ssl.create_default_context(cafile=certificate)
    with (
        serving(shared_root, "--tls-certificate", certificate, "--tls-key", key) as server,
        server.socket() as plain,
    ):
        wait_for(lambda: any(c.raddr for w in server.workers for c in w.net_connections()))
        server.process.terminate()
        wait_for(lambda: not listens(server.port))
        with (
            context.wrap_socket(plain, server_hostname="127.0.0.1") as client,
            client.makefile("rb") as stream,
        ):
            client.sendall(get(KEY))
            assert read_reply(stream).body == b"v"


def test_a_key_with_a_passphrase_is_refused_as_such(shared_root, tmp_path):
    certificate, key = new_certificate(tmp_path)
    locked = tmp_path / "locked.pem"
    command = ["openssl", "pkey", "-in", key, "-aes128", "-passout", "pass:abcd", "-out", locked]
    subprocess.run(command, check=True)
    options = "--port", 0, "--tls-certificate", certificate, "--tls-key", locked
    assert "has a passphrase" in nightkv("serve", shared_root, *options, status=1).stderr


def test_signals_add_and_remove_workers(shared_root):
    with serving(shared_root) as server:
        for number, workers in ((signal.SIGTTIN, 2), (signal.SIGUSR1, 2), (signal.SIGTTOU, 1)):
            server.process.send_signal(number)
            wait_for(lambda workers=workers: len(server.workers) == workers)
        assert server.ask(KEY).body == b"v"


def test_a_worker_that_cannot_start_stops_the_server(shared_root, tmp_path):
    (tmp_path / "uvloop.py").write_text("raise ImportError('a broken install')")
    broken = {"PYTHONPATH": str(tmp_path)}
    told = nightkv("serve", shared_root, "--port", 0, "--workers", 2, env=broken, status=1).stderr
    assert "a broken install" in told
    assert told.endswith("Error: a worker could not start: exit status 1\n")


def test_the_last_worker_dies_and_no_other_can_start(shared_root, tmp_path):
    (folder := tmp_path / "logs").mkdir()
    with serving(shared_root, "--access-log", folder / "access") as server:
        server.ask(KEY)
        folder.rename(tmp_path / "elsewhere")
        server.workers[0].kill()
        assert server.process.wait(20) == 1
        assert "a worker could not start: [Errno 2]" in server.log


def test_tls_clients_that_are_silent_hold_up_nothing(shared_root, tmp_path):
    certificate, key = new_certificate(tmp_path)
    options = "--tls-certificate", certificate, "--tls-key", key, "--request-timeout", 1
    context = ssl.create_default_context(cafile=certificate)
    prefix = with_settings(tmp_path, "pool.DRAIN_SECONDS = 100")
    with (
        serving(shared_root, *options, prefix=prefix) as server,
        context.wrap_socket(server.socket(), server_hostname="127.0.0.1") as idle,
        idle.makefile("rb") as stream,
    ):
        idle.sendall(get("/v1") + get(KEY))
        assert (read_reply(stream).status, read_reply(stream).body) == (200, b"v")
        with server.socket() as mute:
            assert mute.recv(1) == b""
        server.process.terminate()
        assert server.process.wait(9) == 0

"""Load from wrk, on loopback."""

from pathlib import Path
from typing import NamedTuple

from msgspec import json

from .harness import run

_DONE = """
done = function(summary, latency)
  local e = summary.errors
  io.write(string.format("\\n[%d, %f, %f, %d, %d]", summary.requests, summary.duration / 1e6,
    latency:percentile(99) / 1000, e.status, e.connect + e.read + e.write + e.timeout))
end
"""


class Load(NamedTuple):
    requests: int
    seconds: float
    p99: float  # milliseconds
    bad_statuses: int
    socket_errors: int
    cpu_seconds: float = 0  # the servers', if the caller knows them

    @property
    def rate(self) -> float:
        return self.requests / self.seconds


def quoted(text: str) -> str:
    """As a string in Lua."""
    return json.encode(text).decode()


def get(path: str, headers: str) -> str:
    return f"GET {path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n"


def single(path: str, keys: int, headers: str = "") -> str:
    """A script that asks for `path`, with a random number below `keys` at its `%d`."""
    template = quoted(get(path, headers))
    return f"request = function() return string.format({template}, math.random(0, {keys - 1})) end"


def batches(
    method: str, path: str, key: str, separator: str, body: str, keys: int, headers: str = ""
) -> str:
    """A script of 20,000 ready-made requests for 100 keys. They go where `%s` is."""
    return f"""
    local ready, turn = {{}}, 0
    init = function()
      for n = 1, 20000 do
        local batch = {{}}
        for k = 1, 100 do
          batch[k] = string.format({quoted(key)}, math.random(0, {keys - 1}))
        end
        local listed = table.concat(batch, {quoted(separator)})
        local body = string.format({quoted(body)}, listed)
        ready[n] = "{method} " .. string.format({quoted(path)}, listed) .. " HTTP/1.1\\r\\n"
          .. {quoted(headers)} .. "Content-Length: " .. #body .. "\\r\\n\\r\\n" .. body
      end
    end
    request = function() turn = turn % #ready + 1; return ready[turn] end
    """


def load(
    folder: Path, script: str, port: int, seconds: int, cores: str = "1", *, may_drop: bool = False
) -> Load:
    (path := folder / f"wrk-{port}.lua").write_text(script + _DONE)
    command = ["taskset", "-c", cores, "wrk", "-t1", "-c64", f"-d{seconds}s", "-s", path]
    done = Load(*json.decode(run([*command, f"http://127.0.0.1:{port}"]).splitlines()[-1]))
    if done.socket_errors and not may_drop:
        raise RuntimeError(f"connections to port {port} failed or timed out: {done}")
    return done

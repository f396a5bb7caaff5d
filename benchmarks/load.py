"""Posting one JSON body to a local server over and over, with wrk."""

import itertools
import json
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.common import pinned

# wrk prints rounded figures. There is no `response` hook, because copying a large reply into Lua takes milliseconds.
_SCRIPT = """
wrk.method = "POST"
function init(arguments)
  wrk.body = io.open(arguments[1]):read("*a")
  prepared, sent = {}, 0
  for index = 2, #arguments do prepared[index - 1] = wrk.format(nil, arguments[index]) end
end
function done(summary, latency)
  local errors = summary.errors
  print(string.format("%d %d %d %d %d %d", summary.requests, summary.duration, latency:percentile(50),
    latency:percentile(99), errors.status, errors.connect + errors.read + errors.write + errors.timeout))
end
"""
_IN_TURN = "function request() sent = sent + 1 return prepared[sent % #prepared + 1] end"
NUMBER = "#" * 15
"""In a header or the body, it becomes a number that no other request has."""
_NUMBERED = """
function request()
  sent = sent + 1
  template = template or wrk.format()
  return (template:gsub("%s", string.format("%%08d%%07d", %d, sent)))
end
"""
_RUNS = itertools.count(int(time.time()) % 10**7)


class Request(NamedTuple):
    url: str
    headers: dict[str, str]
    body: dict | bytes
    paths: Sequence[str] = ()
    """Paths to take in turn, instead of the URL's own."""


class Measurement(NamedTuple):
    """wrk corrects percentiles for coordinated omission: a stall also counts for the requests that it held back."""

    p50_us: int
    p99_us: int
    requests_per_s: float


def measure(request, connections, seconds, core):
    """Fails if any reply was an error."""
    headers = [f"--header={name}: {value}" for name, value in request.headers.items()]
    with tempfile.TemporaryDirectory() as folder:
        script, body = Path(folder, "post.lua"), Path(folder, "body.json")
        numbered = _NUMBERED % (NUMBER, next(_RUNS)) if NUMBER in repr(request) else ""
        script.write_text(_SCRIPT + _IN_TURN * bool(request.paths) + numbered)
        body.write_bytes(request.body if isinstance(request.body, bytes) else json.dumps(request.body).encode())
        command = [
            *(*pinned(core), "wrk", "--threads=1", f"--connections={connections}", f"--duration={seconds}"),
            *("--timeout=10", "--header=Content-Type: application/json", *headers, f"--script={script}"),
            *(request.url, "--", body, *request.paths),
        ]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    replies, microseconds, p50, p99, refused, lost = map(int, output.splitlines()[-1].split())
    if refused or lost or not replies:
        raise RuntimeError(f"{request.url}: {replies} replies, {refused} of them errors, and {lost} socket errors")
    return Measurement(p50, p99, replies / microseconds * 1e6)

"""What the comparisons with peers share: their options, and starting a peer in its own environment."""

import argparse
import contextlib
import os
import secrets
import signal
import subprocess

from benchmarks.common import PEERS, pinned, save, temporary_service
from tests.support.service import ROOT

OURS = "policyserve"
_VARIABLES = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "JAX_PLATFORMS": "cpu",
    "OTEL_SDK_DISABLED": "true",
    "MOSEC_LOG_LEVEL": "error",
}


def options_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="only show that it works: the figures mean nothing")
    parser.add_argument(
        "--only", nargs="+", metavar="TEXT", help=f'rows whose "work contender" has any of these, each beside {OURS}'
    )
    return parser


def selected(peers_by_work, only):
    """The contenders for each work. A ratio needs both sides from one run, so a chosen peer brings us along."""
    chosen, everything = {}, []
    for work, peers in peers_by_work.items():
        labels = {name: f"{work} {name}" for name in (OURS, *peers)}
        everything += labels.values()
        names = [name for name, label in labels.items() if any(text.lower() in label.lower() for text in only or [""])]
        if names:
            chosen[work] = list(dict.fromkeys([OURS, *names]))
    if not chosen:
        raise SystemExit("--only matches none of these:\n" + "\n".join(everything))
    return chosen


def keep(name, rows, options):
    """A smoke run or a part must not replace the results of a whole run."""
    save(name + "-quick" * options.quick + "-only" * bool(options.only), rows)


def our_service(core, *options):
    return temporary_service(*options, prefix=pinned(core), token=secrets.token_hex(16))


def stop_job(service, job):
    service.post(f"/v1/jobs/{job}/stop")
    service.wait(job)


@contextlib.contextmanager
def peer_process(module, *arguments, core, environment="main", **streams):
    python = PEERS / environment / "bin" / "python"
    if not python.exists():
        raise SystemExit("the peers are not installed: run benchmarks/peers/install.sh")
    command = [*pinned(core), python, "-m", f"benchmarks.peers.{module}", *map(str, arguments)]
    # A group of its own, because mosec starts further processes.
    with subprocess.Popen(
        command, cwd=ROOT, env=os.environ | _VARIABLES, text=True, process_group=0, **streams
    ) as process:
        try:
            yield process
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

"""One rank's part: it describes what it sees, and runs the coordinator's commands."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import IO

from .redaction import redact
from .rendezvous import GREETING_SECONDS, LOOPBACK, Connection, Message, accept, connect

PROBE_SECONDS = 30
KILL_SECONDS = 2
LOG_BYTES_AT_EACH_END = 16384
NOT_STARTED = 127


def physical_cores() -> list[int]:
    """One CPU of each core that this process may use."""
    cores: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(cpu), cpu)
    return list(cores.values())


def gather_facts() -> Message:
    """The fields of cluster.Rank."""
    facts: Message = {"machine": socket.gethostname(), "cores": physical_cores()}
    facts["node_map"] = os.environ.get("UCC_NODE_MAP", "")
    probe = [sys.executable, str(Path(__file__).with_name("probe.py"))]
    try:
        found = subprocess.run(probe, capture_output=True, timeout=PROBE_SECONDS, check=True).stdout
    except (subprocess.TimeoutExpired, subprocess.CalledProcessError) as error:
        found = error.stdout or b""
        facts["probe_error"] = redact(f"{error}\n{(error.stderr or b'').decode(errors='replace')}")
    for line in found.splitlines():
        if line.startswith(b'{"'):  # Drivers print too.
            facts.update(json.loads(line))
    return facts


def environment_for(prefix: Path, nccl_folder: str | None) -> dict[str, str]:
    environment = dict(os.environ)
    environment["PATH"] = f"{prefix / 'bin'}:{os.environ.get('PATH', os.defpath)}"
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    # The path of an MPI with UCC would lead our tools to upstream's library.
    if any(os.path.exists(f"{folder}/libucc.so.1") for folder in folders):
        folders = [str(ours.parent) for ours in prefix.glob("lib*/libucc.so.1")] + folders
    environment["LD_LIBRARY_PATH"] = ":".join(filter(None, [*folders, nccl_folder]))
    # So that the log of a step that hangs says who waits for whom.
    environment.setdefault("UCC_STALL_WARNING", "10s")
    # Steps read the log, and only they should be in it.
    for name in ("UCC_LOG_FILE", "UCX_LOG_FILE", "UCC_PROFILE", "UCC_PROFILE_TRACE"):
        environment.pop(name, None)
    return environment


def both_ends(log: IO[bytes]) -> str:
    size = log.seek(0, os.SEEK_END)
    log.seek(0)
    text = log.read(2 * LOG_BYTES_AT_EACH_END)
    if size > len(text):
        log.seek(-LOG_BYTES_AT_EACH_END, os.SEEK_END)
        # Whole lines, since part of a secret would not be recognized.
        head, tail = text[:LOG_BYTES_AT_EACH_END].rpartition(b"\n"), log.read().partition(b"\n")
        text = head[0] + b"\n[lines left out]\n" + tail[2]
    return redact(text.decode(errors="replace"))


class Agent:
    def __init__(self, connection: Connection, rank: int, facts: Message, prefix: Path) -> None:
        self._connection = connection
        self._environment = environment_for(prefix, facts.get("nccl"))
        self._child: subprocess.Popen[bytes] | None = None
        self._listener: socket.socket
        self._introduction = {"rank": rank, "facts": facts}

    def serve(self) -> None:
        """Returns once the coordinator has gone. Any message ends the command before it."""
        self._connection.send(**self._introduction)
        try:
            for order in self._connection:
                self._stop()
                if "listen_on" in order:
                    self._listener = socket.create_server((order["listen_on"], 0))
                    self._connection.send(port=self._listener.getsockname()[1])
                elif "command" in order:
                    self._start(order)
        finally:
            self._stop()

    def _stop(self) -> None:
        if child := self._child:
            self._child = None
            child.terminate()  # An mpirun needs the chance to end its ranks.
            try:
                child.wait(KILL_SECONDS)
            except subprocess.TimeoutExpired:
                child.kill()

    def _start(self, order: Message) -> None:
        environment = {**self._environment, **order["settings"]}
        descriptors = []
        log = tempfile.TemporaryFile()  # noqa: SIM115
        allowed = os.sched_getaffinity(0)
        try:
            with contextlib.ExitStack() as sockets:
                if ring := order["ring"]:
                    descriptors = [sockets.enter_context(s).fileno() for s in self._join_ring(ring)]
                    environment["STRETTO_RING"] = ",".join(map(str, ring["place"] + descriptors))
                # This binds the calling thread alone, and the child inherits that.
                os.sched_setaffinity(0, order["cpus"] or allowed)
                self._child = subprocess.Popen(
                    order["command"],
                    env={name: value for name, value in environment.items() if value is not None},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    pass_fds=descriptors,
                    close_fds=bool(ring),  # An MPI may reach its launcher by an inherited one.
                )
        except OSError as error:
            log.close()
            self._connection.send(step=order["step"], status=NOT_STARTED, log=f"{error}\n")
            return
        finally:
            os.sched_setaffinity(0, allowed)
        watched = (order["step"], self._child, log)
        threading.Thread(target=self._watch, args=watched, daemon=True).start()

    def _join_ring(self, ring: Message) -> tuple[socket.socket, socket.socket]:
        address, port = ring["next"]
        if address == LOOPBACK:  # The next rank is on the coordinator's machine.
            address = self._connection.socket.getpeername()[0]
        to_next = connect(address, port, ring["key"])
        return accept(self._listener, ring["key"], time.monotonic() + GREETING_SECONDS), to_next

    def _watch(self, step: int, child: subprocess.Popen[bytes], log: IO[bytes]) -> None:
        with child, log:
            for line in child.stdout or ():
                self._connection.send(step=step, line=redact(line.decode(errors="replace")))
            self._connection.send(step=step, status=child.wait(), log=both_ends(log))

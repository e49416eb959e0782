"""How agents find the coordinator, and the connection between them."""

from __future__ import annotations

import contextlib
import hmac
import json
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

Message = dict[str, Any]

LOOPBACK = "127.0.0.1"
JOIN_SECONDS = 60
GREETING_SECONDS = 10


def new_key() -> str:
    return secrets.token_hex(16)


def presents(peer: socket.socket, key: str) -> bool:
    """Whether the other end begins with this key."""
    peer.settimeout(GREETING_SECONDS)
    received = b""
    with contextlib.suppress(OSError):
        while len(received) < len(key) and (more := peer.recv(len(key) - len(received))):
            received += more
    peer.settimeout(None)
    return hmac.compare_digest(received, key.encode())


def connect(address: str, port: int, key: str) -> socket.socket:
    peer = socket.create_connection((address, port), GREETING_SECONDS)
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    peer.sendall(key.encode())
    return peer


def accept(listener: socket.socket, key: str, deadline: float) -> socket.socket:
    """The first connection that presents the key. Raises socket.timeout at the deadline."""
    while True:
        listener.settimeout(max(deadline - time.monotonic(), 0.001))
        peer, _ = listener.accept()
        if presents(peer, key):
            return peer
        peer.close()


class Connection:
    """Messages as lines of JSON. Any thread may send."""

    def __init__(self, peer: socket.socket) -> None:
        self.socket = peer
        self._lock = threading.Lock()

    def send(self, **message: Any) -> None:
        # A lost connection shows at the receiving thread.
        with self._lock, contextlib.suppress(OSError):
            self.socket.sendall(json.dumps(message).encode() + b"\n")

    def __iter__(self) -> Iterator[Message]:
        with contextlib.suppress(OSError):
            for line in self.socket.makefile("rb"):
                if line.endswith(b"\n"):
                    yield json.loads(line)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)


@dataclass(frozen=True)
class Invitation:
    """Where the coordinator listens. Agents run what it sends, so each side shows a key."""

    port: int
    address: str
    machine: str = field(default_factory=socket.gethostname)
    agent_key: str = field(default_factory=new_key)
    coordinator_key: str = field(default_factory=new_key)

    def post(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            json.dump(asdict(self), file)

    def follow(self) -> Connection:
        address = LOOPBACK if self.machine == socket.gethostname() else self.address
        peer = connect(address, self.port, self.agent_key)
        if not presents(peer, self.coordinator_key):
            peer.close()
            raise ConnectionError(f"{address}:{self.port} is not rank 0 of this job")
        return Connection(peer)


def join(path: Path) -> Connection:
    """Waits for rank 0's invitation. The file may still be missing, partial or an earlier job's."""
    deadline = time.monotonic() + JOIN_SECONDS
    while True:
        try:
            os.listdir(path.parent)  # NFS would otherwise remember that the file was missing.
            with path.open() as file:
                if os.fstat(file.fileno()).st_uid != os.geteuid():
                    raise PermissionError(f"{path} belongs to another user")
                return Invitation(**json.load(file)).follow()
        except (OSError, ValueError) as error:
            if time.monotonic() > deadline:
                raise ConnectionError(
                    f"rank 0 was not reached in {JOIN_SECONDS} s. All ranks must see the folder "
                    f"{path.parent}, and reach rank 0 by its host name ({error})"
                ) from error
        time.sleep(0.1)

"""Runs a command on some of the agents, under deadlines."""

from __future__ import annotations

import queue
import socket
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from .cluster import Place
from .rendezvous import JOIN_SECONDS, LOOPBACK, Connection, Invitation, Message, accept, new_key

Settings = Mapping[str, "str | None"]  # None removes a variable.

# After one rank has failed, the others get this long to say why they fail too.
GRACE_SECONDS = 2
STOP_SECONDS = 5
MOST_LINES = 2000
LOST = 256  # In place of an exit status.


class Ending(Enum):
    EXITED = auto()
    SILENT = auto()
    OUT_OF_TIME = auto()


@dataclass
class Execution:
    """What came of a command. Ranks are numbered within the command's team."""

    ending: Ending = Ending.EXITED
    statuses: dict[int, int] = field(default_factory=dict)  # In the order of their arrival.
    lines: list[str] = field(default_factory=list)
    logs: dict[int, str] = field(default_factory=dict)

    @property
    def succeeded(self) -> bool:
        return self.ending is Ending.EXITED and not any(self.statuses.values())

    @property
    def text(self) -> str:
        logs = [
            f"\nStandard error of rank {rank}:\n{log}" for rank, log in self.logs.items() if log
        ]
        return "".join(self.lines + logs)


class Coordinator:
    def __init__(self, listener: socket.socket, invitation: Invitation, size: int) -> None:
        """Waits for `size` agents."""
        self.facts: dict[int, Message] = {}
        self._connections: dict[int, Connection] = {}
        self._addresses: dict[int, tuple[str, int]] = {}
        self._inbox: queue.Queue[tuple[int, Message | None]] = queue.Queue()
        self._lost: set[int] = set()
        self._step = 0
        deadline = time.monotonic() + JOIN_SECONDS
        while len(self._connections) < size:
            try:
                self._admit(
                    Connection(accept(listener, invitation.agent_key, deadline)), invitation
                )
            except socket.timeout:  # noqa: UP041
                missing = sorted(set(range(size)) - set(self._connections))
                raise ConnectionError(
                    f"{len(missing)} of {size} ranks did not join in {JOIN_SECONDS} s, such as "
                    f"rank {missing[0]}. All must see the report's folder, and reach "
                    f"{invitation.address}"
                ) from None
        self._open_ring_ports()

    def _admit(self, connection: Connection, invitation: Invitation) -> None:
        connection.socket.sendall(invitation.coordinator_key.encode())
        for introduction in connection:  # Nothing follows it until the agent is asked.
            rank = introduction["rank"]
            if rank in self._connections:
                raise ConnectionError(f"rank {rank} joined twice: give each job its own -o")
            self._connections[rank], self.facts[rank] = connection, introduction["facts"]
            threading.Thread(target=self._receive, args=(rank,), daemon=True).start()
            return

    def _receive(self, rank: int) -> None:
        for message in self._connections[rank]:
            self._inbox.put((rank, message))
        self._inbox.put((rank, None))

    def _open_ring_ports(self) -> None:
        hosts = {rank: peer.socket.getpeername()[0] for rank, peer in self._connections.items()}
        is_local = set(hosts.values()) == {LOOPBACK}
        for connection in self._connections.values():
            connection.send(listen_on=LOOPBACK if is_local else "")
        for _ in hosts:
            rank, reply = self._inbox.get()
            if reply is None:
                raise ConnectionError(f"rank {rank} has gone")
            self._addresses[rank] = (hosts[rank], reply["port"])

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close()

    def run(
        self,
        command: Sequence[str],
        places: Sequence[Place],
        settings: Settings,
        *,
        in_ring: bool,
        silence: float,
        seconds: float,
    ) -> Execution:
        """Ends the command after `seconds`, or once it has printed nothing for `silence`."""
        self._step += 1
        key = new_key()
        for index, place in enumerate(places):
            ring = {
                "place": [index, len(places), place.gpu],
                "next": self._addresses[places[(index + 1) % len(places)].rank.number],
                "key": key,
            }
            self._connections[place.rank.number].send(
                step=self._step,
                command=command,
                settings={**settings, **place.settings, "UCC_NODE_MAP": place.label or None},
                cpus=place.cpus,
                ring=ring if in_ring else None,
            )
        ranks = [place.rank.number for place in places]
        execution = Execution()
        ending = self._collect(execution, ranks, silence, seconds)
        for rank in ranks:
            self._connections[rank].send(stop=self._step)
        self._collect(execution, ranks, STOP_SECONDS, STOP_SECONDS, stops_early=False)
        execution.ending = ending
        return execution

    def _collect(
        self,
        execution: Execution,
        ranks: list[int],
        silence: float,
        seconds: float,
        stops_early: bool = True,
    ) -> Ending:
        heard = time.monotonic()
        end = heard + seconds
        has_failed = False
        while True:
            for rank in self._lost.intersection(ranks):
                execution.statuses.setdefault(ranks.index(rank), LOST)
            if len(execution.statuses) == len(ranks):
                return Ending.EXITED
            if stops_early and not has_failed and not execution.succeeded:
                has_failed, end = True, min(end, time.monotonic() + GRACE_SECONDS)
            wait = min(end, heard + silence) - time.monotonic()
            if wait <= 0:
                late = Ending.SILENT if heard + silence <= end else Ending.OUT_OF_TIME
                return Ending.EXITED if has_failed else late
            try:
                rank, message = self._inbox.get(timeout=wait)
            except queue.Empty:
                continue
            if message is None:
                self._lost.add(rank)
            elif message["step"] == self._step and "line" in message:
                heard = time.monotonic()
                if len(execution.lines) < MOST_LINES:
                    execution.lines.append(message["line"])
            elif message["step"] == self._step:
                execution.statuses[ranks.index(rank)] = message["status"]
                execution.logs[ranks.index(rank)] = message["log"]

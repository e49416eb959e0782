"""The job's ranks, and the teams that steps form of them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace

MOST_RANKS_ON_A_GPU = 4


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


@dataclass(frozen=True)
class Rank:
    """What one agent sees."""

    number: int
    machine: str
    cores: list[int]
    node_map: str
    gpus: dict[str, str] = field(default_factory=dict)  # The names by UUID, in CUDA's order.
    nics: list[str] = field(default_factory=list)  # Active RDMA ports.
    nccl: str | None = None
    probe_error: str = ""

    @property
    def label(self) -> str:
        return self.node_map.split(",")[self.number] if "," in self.node_map else self.node_map


@dataclass(frozen=True)
class Place:
    """Where one rank of a step runs."""

    rank: Rank
    label: str = ""  # Its UCC_NODE_MAP.
    gpu: int = 0
    cpus: tuple[int, ...] = ()  # Empty to keep the launcher's binding.
    settings: dict[str, str] = field(default_factory=dict)  # Of this rank alone.

    @property
    def node(self) -> tuple[str, str]:
        return self.rank.machine, self.label.partition(":")[0]


@dataclass(frozen=True)
class Team:
    places: list[Place]
    memory: str

    @property
    def nodes(self) -> int:
        return len({place.node for place in self.places})

    @property
    def machines(self) -> int:
        return len({place.rank.machine for place in self.places})

    @property
    def gpus(self) -> int:
        return len({(p.rank.machine, list(p.rank.gpus)[p.gpu]) for p in self.places})

    @property
    def shares_gpus(self) -> bool:
        return self.memory == "cuda" and self.gpus < len(self.places)

    def describe(self) -> str:
        gpus = f", {plural(self.gpus, 'GPU')}" if self.memory == "cuda" else ""
        return f"{plural(len(self.places), 'rank')}{gpus}, {plural(self.nodes, 'node')}"

    def caveats(self) -> list[str]:
        """Why its times may not be those of a real job."""
        found = []
        if self.shares_gpus:
            found.append("Ranks share one GPU: this is not NVLink.")
        if self.nodes > self.machines:
            found.append("One machine stands for several nodes.")
        if self.memory == "host" and not all(place.cpus for place in self.places):
            found.append("Ranks outnumber cores.")
        if self.memory == "cuda" and any(len(place.rank.cores) == 1 for place in self.places):
            found.append("A rank is bound to one core, which its proxy threads must share.")
        return found

    def within_a_node(self) -> Team:
        """Its largest node."""
        nodes: dict[tuple[str, str], list[Place]] = {}
        for place in self.places:
            nodes.setdefault(place.node, []).append(place)
        return replace(self, places=max(nodes.values(), key=len))

    def across_nodes(self) -> Team:
        """Itself, or if it is on one node, two halves that stand for two."""
        if self.nodes > 1:
            return self
        size = len(self.places)
        halves = [replace(p, label=str(2 * index // size)) for index, p in enumerate(self.places)]
        return replace(self, places=halves)

    def with_nccl_hosts(self) -> Team:
        """Where a machine stands for several nodes, tl/nccl runs only if NCCL sees those too."""
        if self.memory != "cuda" or self.nodes == self.machines:
            return self
        network = {"NCCL_SOCKET_IFNAME": "lo"} if self.machines == 1 else {}

        def host_of(place: Place) -> str:  # NCCL needs a GPU for each rank of a host.
            return str(place.rank.number) if self.shares_gpus else "-".join(place.node)

        places = [replace(p, settings={**network, "NCCL_HOSTID": host_of(p)}) for p in self.places]
        return replace(self, places=places)

    def ends(self) -> Team:
        """Its first rank, and the last that is on another node, if there is one."""
        first, *others = self.places
        remote = [place for place in others if place.node != first.node]
        return replace(self, places=[first, (remote or others)[-1]])


def share_out(
    ranks: Sequence[Rank], visible: Callable[[Rank], Sequence[Hashable]]
) -> dict[int, int]:
    """Gives each rank the index of the first item it sees that its machine still has free."""
    taken: set[tuple[str, Hashable]] = set()
    shares = {}
    for rank in ranks:
        for index, item in enumerate(visible(rank)):
            if (rank.machine, item) not in taken:
                taken.add((rank.machine, item))
                shares[rank.number] = index
                break
    return shares


def host_team(ranks: Sequence[Rank]) -> Team:
    """All ranks, each bound to a core if there are enough."""
    shares = share_out(ranks, lambda rank: rank.cores)
    binds = len(shares) == len(ranks)
    places = [
        Place(rank, rank.label, cpus=(rank.cores[shares[rank.number]],) if binds else ())
        for rank in ranks
    ]
    return Team(places, "host")


def gpu_team(ranks: Sequence[Rank]) -> Team | None:
    """A rank on each GPU. If there is only one GPU, a few ranks share it."""
    shares = share_out(ranks, lambda rank: list(rank.gpus))
    if len(shares) == 1:
        shares = {rank.number: 0 for rank in [r for r in ranks if r.gpus][:MOST_RANKS_ON_A_GPU]}
    places = [Place(r, r.label, gpu=shares[r.number]) for r in ranks if r.number in shares]
    return Team(places, "cuda") if len(places) > 1 else None

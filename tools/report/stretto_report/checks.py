"""The steps that check each path, and say whether it was the path that ran."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import partial

from .cluster import Team
from .inventory import shows_nvlink
from .report import Outcome, State, Verdict, choices_of, figure, size_text
from .session import Judge, Session, Step

HOST = "Host memory"
RDMA = "RDMA"
NVLINK = "NVLink"
GPUS = "GPU collectives"
GPU_NODES = "GPUs between nodes"
EXPERTS = "Experts"
MATMUL = "Fused matmul"
CHANNELS = "Device channels"

# As UCX names them.
RDMA_TRANSPORTS = ("rc", "dc", "ud", "srd")
LOCAL_TRANSPORTS = ("self", "sysv", "posix", "cma", "knem", "xpmem", "cuda")

ONE_ALLREDUCE = ("-c", "allreduce", "-T", "-n", 1, "-w", 0)


@dataclass
class Teams:
    host: Team
    gpus: Team | None
    why_no_gpus: str
    has_peer_access: bool = True  # Until the check of links finds otherwise.


def every_collective(session: Session, team: Team) -> list[object]:
    last = min(session.options.last(1 << 20), 1 << 20)
    flags = ["-c", "compare", "--every-collective", "-b", min(256, last), "-e", last, "-f", 64]
    flags += ["-n", session.options.timed_calls(1), "-w", 1]
    return flags + (["-T"] if team.memory == "cuda" else [])


def judge_staging(outcome: Outcome) -> Verdict:
    records = outcome.records
    if staged := [record for record in records if record["staged"]]:
        cases = f"{len(staged)} of {len(records)} cases"
        return State.FALLBACK, f"right, but {cases} were staged through host memory"
    return State.OK, f"{len(records)} cases right, by {choices_of(records)}"


def expect(transport: str, algorithm: str | None = None) -> Judge:
    def judge(outcome: Outcome) -> Verdict:
        ran = {(record["transport"], record["algorithm"]) for record in outcome.records}
        names = ", ".join(f"tl/{one} {its}" for one, its in sorted(ran))
        if all(one == transport and algorithm in (None, its) for one, its in ran):
            return State.OK, f"by {names}"
        return State.FALLBACK, f"right, but by {names}"

    return judge


def judge_network(outcome: Outcome) -> Verdict:
    """Reads the lanes of UCX's endpoints, such as am(rc_mlx5/mlx5_0:1)."""
    logged = " ".join(re.findall(r"\bam\((.*?)\)", outcome.output))
    kinds = {lane: re.split("[_/]", lane)[0] for lane in re.findall(r"\w+/\S+", logged)}
    lanes = sorted(lane for lane, kind in kinds.items() if kind not in LOCAL_TRANSPORTS)
    note = f"{len(outcome.records)} cases right, over {', '.join(lanes) or 'no known network'}"
    if lanes and all(kinds[lane] in RDMA_TRANSPORTS for lane in lanes):
        return State.OK, note
    if outcome.team and any(place.rank.nics for place in outcome.team.places):
        return State.FALLBACK, f"{note}, although an RDMA port is active"
    return State.FALLBACK, f"{note}: no RDMA port is active"


def check_host(session: Session, teams: Teams) -> None:
    node = teams.host.within_a_node()
    title = "every collective within a node"
    if len(node.places) > 1:
        session.run(Step(HOST, title, node, every_collective(session, node), judge_staging))
    else:
        session.skip(HOST, title, "each node has one rank")
    nodes = teams.host.across_nodes()
    flags = every_collective(session, nodes)
    logging = {"UCX_LOG_LEVEL": "info"}
    session.run(Step(RDMA, "every collective between nodes", nodes, flags, judge_network, logging))


def gpus_of_a_node(session: Session, teams: Teams, topic: str) -> Team | None:
    """The team for steps that need peer access. If there is none, that is reported."""
    node = teams.gpus.within_a_node() if teams.gpus else None
    if node and len(node.places) > 1 and teams.has_peer_access:
        return node
    reason = "each node has one GPU" if teams.has_peer_access else "the GPUs have no peer access"
    session.skip(topic, "on the GPUs of a node", teams.why_no_gpus or reason)
    return None


def judge_links(outcome: Outcome, has_nvlink: bool) -> Verdict:
    if outcome.records[0]["transport"] != "cuda":
        return State.FALLBACK, f"the call ran by {choices_of(outcome.records)}, not by tl/cuda"
    if outcome.team and outcome.team.shares_gpus:
        return State.SKIPPED, "all ranks are on one GPU, so no link was crossed"
    links = sorted(set(re.findall(r"is reached through (.*)", outcome.output)))
    used = f"peers are reached through {' and '.join(links) or 'links that the log omits'}"
    if links == ["NVLink"]:
        return State.OK, used
    if has_nvlink:
        return State.FALLBACK, f"{used}, although nvidia-smi shows NVLink"
    return State.SKIPPED, f"{used}, and nvidia-smi shows no NVLink"


def check_links(session: Session, teams: Teams, node: Team) -> None:
    judge = partial(judge_links, has_nvlink=shows_nvlink(session))
    settings = {"UCC_TL_CUDA_LOG_LEVEL": "debug", "UCC_TL_CUDA_TUNE": "inf"}
    step = Step(NVLINK, "links between the GPUs of a node", node, ONE_ALLREDUCE, judge, settings)
    teams.has_peer_access = all(row["transport"] == "cuda" for row in session.run(step).records)


def three_sizes(session: Session) -> list[object]:
    return ["-b", 256, "-e", "1M", "-f", 64, "-n", session.options.timed_calls(3), "-w", 1]


def check_graph(session: Session, topic: str, team: Team) -> None:
    flags = ["-c", "allreduce", "-d", "bfloat16", "--replay", 4, *three_sizes(session)]
    session.run(Step(topic, "allreduce in a CUDA graph", team, flags))


def judge_nccl_network(outcome: Outcome) -> Verdict:
    """Reads NCCL's connections, such as `[send] via NET/IB/0/GDRDMA`."""
    connections = re.findall(r"via NET/([^/\n]+)/(.*)", outcome.output)
    networks = " and ".join(sorted({network for network, _ in connections}))
    if not connections:
        return State.SKIPPED, "NCCL's log shows no network between these two GPUs"
    if all("/GDRDMA" in details for _, details in connections):
        return State.OK, f"{networks}, by GPUDirect RDMA"
    return State.FALLBACK, f"{networks}, through host memory"


def check_nccl_network(session: Session, pair: Team) -> None:
    logging = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "NET", "NCCL_DEBUG_FILE": None}
    step = Step(GPU_NODES, "NCCL's network", pair, ONE_ALLREDUCE, judge_nccl_network, logging)
    session.run(step)


def check_gpu_nodes(session: Session, nodes: Team) -> None:
    flags = every_collective(session, nodes)
    step = Step(GPU_NODES, "every collective on a stream", nodes, flags, judge_staging)
    if any(record["transport"] == "nccl" for record in session.run(step).records):
        check_nccl_network(session, nodes.ends())
        check_graph(session, GPU_NODES, nodes)
        title = "every collective without NCCL"
        session.run(Step(GPU_NODES, title, nodes, flags, settings={"UCC_TL_NCCL_TUNE": "0"}))


def check_gpus(session: Session, teams: Teams) -> None:
    if node := gpus_of_a_node(session, teams, NVLINK):
        check_links(session, teams, node)
        flags = every_collective(session, node)
        session.run(Step(GPUS, "every collective on a stream", node, flags, judge_staging))
    if node := gpus_of_a_node(session, teams, GPUS):
        flags = [*every_collective(session, node), "--library-memory"]
        session.run(Step(GPUS, "the same on the library's memory", node, flags, judge_staging))
        check_graph(session, GPUS, node)
        flags = ["-c", "alltoall", "-T", *three_sizes(session)]
        forced = {"UCC_TL_CUDA_TUNE": "alltoall:@copy_engine:inf"}
        judge = expect("cuda", "copy_engine")
        session.run(Step(GPUS, "alltoall by the copy engines", node, flags, judge, forced))
    if teams.gpus:
        check_gpu_nodes(session, teams.gpus.across_nodes())
    else:
        session.skip(GPU_NODES, "every collective on a stream", teams.why_no_gpus)


def judge_experts(outcome: Outcome) -> Verdict:
    record = outcome.records[0]
    note = (
        f"{figure(record['median_us'])} us, {figure(record['payload_gb_per_s'])} GB/s for each "
        f"rank, by tl/{record['transport']} {record['algorithm']}"
    )
    if not outcome.team or outcome.team.memory != "cuda" or outcome.team.nodes == 1:
        return State.OK, note
    if "between nodes by GPUDirect RDMA" in outcome.output:
        return State.OK, f"{note} and GPUDirect RDMA"
    return State.FALLBACK, f"{note}, through host memory"


def check_experts(session: Session, teams: Teams) -> None:
    def both_ways(team: Team, where: str, tokens: int, *more: object) -> None:
        for operation in ("dispatch", "combine"):
            flags: list[object] = ["-c", operation, "--tokens", tokens]
            title = f"{operation} of {tokens} tokens {where}"
            flags += ["-n", session.options.timed_calls(7), "-w", 1, *more]
            logging = {"UCC_TL_CUDA_LOG_LEVEL": "info"} if team.memory == "cuda" else None
            session.run(Step(EXPERTS, title, team, flags, judge_experts, logging))

    both_ways(teams.host, "on host memory", 128)
    if node := gpus_of_a_node(session, teams, EXPERTS):
        both_ways(node, "on the GPUs of a node", 4096)
        both_ways(node, "in a CUDA graph", 128, "--graph", "--layout", "slabs", "--library-memory")
    if teams.gpus and teams.has_peer_access:
        both_ways(teams.gpus.across_nodes(), "on GPUs between nodes", 512)


def check_matmul(session: Session, teams: Teams) -> None:
    def judge(outcome: Outcome) -> Verdict:
        fused, apart = outcome.records[0]["median_us"], outcome.records[0]["unfused_us"]
        return State.OK, f"{figure(fused)} us; a GEMM and a reduce_scatter take {figure(apart)} us"

    if node := gpus_of_a_node(session, teams, MATMUL):
        # BF16, since GPUs before Ada have no FP8.
        flags: list[object] = ["-c", "matmul_reduce_scatter", "--input", "bf16", "--scales", "none"]
        flags += ["--rows", 4096, "--columns", 4096, "--inner", 1024]
        flags += ["-n", session.options.timed_calls(11)]
        session.run(Step(MATMUL, "4096 x 4096 x 1024 in BF16", node, flags, judge))


def judge_puts(outcome: Outcome) -> Verdict:
    short, long = outcome.records[0], outcome.records[-1]
    return State.OK, (
        f"{figure(short['median_us'])} us for {size_text(short['bytes'])}, "
        f"{figure(long['put_gb_per_s'])} GB/s at {size_text(long['bytes'])}"
    )


def check_channels(session: Session, teams: Teams) -> None:
    flags = ["-c", "channel_put", "-b", 8, "-e", "1M", "-f", "128k"]
    flags += ["-n", str(session.options.timed_calls(3)), "-w", 0]
    if node := gpus_of_a_node(session, teams, CHANNELS):
        session.run(Step(CHANNELS, "puts within a node", node.ends(), flags, judge_puts))
    if teams.gpus:
        pair = teams.gpus.across_nodes().ends()
        session.run(Step(CHANNELS, "puts between nodes", pair, flags, judge_puts))

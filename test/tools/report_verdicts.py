"""The teams and verdicts of stretto-report on machines that are only described here."""

import socket
import threading
import time
import unittest

from stretto_report import checks, comparisons
from stretto_report.cluster import Rank, gpu_team, host_team
from stretto_report.rendezvous import LOOPBACK, Invitation, accept, connect
from stretto_report.report import Outcome, State


def job(machines, ranks, gpus_of, nics=()):
    return [
        Rank(
            machine * ranks + local,
            f"node{machine}",
            list(range(16)),
            "",
            {f"uuid{gpu}": "H100" for gpu in gpus_of(local)},
            list(nics),
        )
        for machine in range(machines)
        for local in range(ranks)
    ]


class Teams(unittest.TestCase):
    def test_more_ranks_than_gpus_leave_one_rank_on_each(self):
        team = gpu_team(job(2, 12, lambda local: range(8)))
        self.assertEqual([place.gpu for place in team.places], [*range(8)] * 2)
        self.assertEqual(team.describe(), "16 ranks, 16 GPUs, 2 nodes")
        self.assertEqual(team.caveats(), [])
        self.assertEqual(team.within_a_node().describe(), "8 ranks, 8 GPUs, 1 node")
        self.assertEqual(team.ends().describe(), "2 ranks, 2 GPUs, 2 nodes")

    def test_ranks_that_each_see_their_own_gpu(self):
        team = gpu_team(job(1, 8, lambda local: [local]))
        self.assertEqual([place.gpu for place in team.places], [0] * 8)
        self.assertFalse(team.shares_gpus)

    def test_one_gpu_is_shared_and_is_not_nvlink(self):
        team = gpu_team(job(1, 8, lambda local: [0])).across_nodes()
        self.assertEqual(team.describe(), "4 ranks, 1 GPU, 2 nodes")
        self.assertRegex(" ".join(team.caveats()), "not NVLink.*stands for several nodes")

    def test_nccl_sees_the_nodes_that_a_machine_stands_for(self):
        def hosts(machines, gpus):
            team = gpu_team(job(machines, 4, lambda local: range(gpus))).across_nodes()
            return [place.settings.get("NCCL_HOSTID") for place in team.with_nccl_hosts().places]

        self.assertEqual(hosts(2, 4), [None] * 8)
        self.assertEqual(hosts(1, 4), ["node0-0", "node0-0", "node0-1", "node0-1"])
        self.assertEqual(hosts(1, 1), ["0", "1", "2", "3"])

    def test_ranks_are_bound_only_if_all_can_be(self):
        bound = host_team(job(2, 16, lambda local: []))
        self.assertEqual([place.cpus for place in bound.places], [(n,) for n in range(16)] * 2)
        crowded = host_team(job(1, 17, lambda local: []))
        self.assertEqual({place.cpus for place in crowded.places}, {()})
        self.assertEqual(crowded.caveats(), ["Ranks outnumber cores."])


class Verdicts(unittest.TestCase):
    def network(self, lanes):
        team = host_team(job(2, 1, lambda local: [], ["mlx5_0:1"]))
        return checks.judge_network(Outcome("", "", State.OK, team=team, output=lanes))

    def test_only_rdma_lanes_pass_for_rdma(self):
        rdma = "inter-node cfg#1 am(rc_mlx5/mlx5_0:1 rc_mlx5/mlx5_1:1) ka(ud_mlx5/mlx5_0:1)\n"
        local = "intra-node cfg#0 am(sysv/memory cma/memory)\n"
        self.assertEqual(self.network(local + rdma)[0], State.OK)
        for lanes in (rdma + "ep_cfg[0]: am(tcp/ib0);", local):
            state, note = self.network(lanes)
            self.assertEqual(state, State.FALLBACK)
            self.assertIn("although an RDMA port is active", note)

    def links(self, transport, links, has_nvlink):
        team = gpu_team(job(1, 2, lambda local: range(2)))
        log = "".join(f"DEBUG: rank 1 is reached through {link}\n" for link in links)
        outcome = Outcome("", "", State.OK, "", team, "", log, records=[{"transport": transport}])
        return checks.judge_links(outcome, has_nvlink)[0]

    def test_only_nvlink_passes_for_nvlink(self):
        self.assertEqual(self.links("cuda", ["NVLink"], True), State.OK)
        self.assertEqual(self.links("cuda", ["NVLink", "PCIe"], True), State.FALLBACK)
        self.assertEqual(self.links("cuda", [], True), State.FALLBACK)
        self.assertEqual(self.links("shm", ["NVLink"], True), State.FALLBACK)
        self.assertEqual(self.links("cuda", ["PCIe"], False), State.SKIPPED)

    def test_only_gpudirect_passes_for_nccls_network(self):
        def judge(*routes):
            log = "".join(f"Channel 00/0 : 0[0] -> 1[0] [send] via NET/{way}\n" for way in routes)
            return checks.judge_nccl_network(Outcome("", "", State.OK, output=log))

        self.assertEqual(judge("IB/0/GDRDMA"), (State.OK, "IB, by GPUDirect RDMA"))
        self.assertEqual(judge("AWS Libfabric/1(2)/GDRDMA/Shared")[0], State.OK)
        self.assertEqual(judge("IB/0/GDRDMA", "IB/1")[0], State.FALLBACK)
        self.assertEqual(judge("Socket/0"), (State.FALLBACK, "Socket, through host memory"))
        self.assertEqual(judge()[0], State.SKIPPED)

    def test_experts_between_nodes_pass_only_by_gpudirect(self):
        def judge(machines, log):
            team = gpu_team(job(machines, 2, lambda local: range(2)))
            record = {"median_us": 1, "payload_gb_per_s": 1, "transport": "cuda", "algorithm": "a"}
            outcome = Outcome("", "", State.OK, team=team, output=log, records=[record])
            return checks.judge_experts(outcome)[0]

        self.assertEqual(judge(2, "experts cross between nodes by GPUDirect RDMA"), State.OK)
        self.assertEqual(judge(2, ""), State.FALLBACK)
        self.assertEqual(judge(1, ""), State.OK)

    def test_no_speedup_over_nccl_is_claimed_on_a_shared_gpu(self):
        def note(gpus):
            team = gpu_team(job(1, 2, lambda local: range(gpus)))
            record = {"transport": "cuda", "staged": False, "median_us": 1, "nccl_us": 2}
            outcome = Outcome("", "", State.OK, team=team, header={"NCCL": "2"}, records=[record])
            return comparisons.judge(outcome)[1]

        self.assertIn("2.00 times as fast as NCCL", note(2))
        self.assertNotIn("times as fast", note(1))


class Keys(unittest.TestCase):
    def test_a_connection_without_the_key_is_passed_over(self):
        with socket.create_server((LOOPBACK, 0)) as listener:
            port = listener.getsockname()[1]
            with connect(LOOPBACK, port, "wrong"), self.assertRaises(socket.timeout):
                accept(listener, "right", deadline=0)

    def test_an_agent_does_not_follow_another_job(self):
        with socket.create_server((LOOPBACK, 0)) as listener:
            invitation = Invitation(listener.getsockname()[1], LOOPBACK)

            def answer():
                with accept(listener, invitation.agent_key, time.monotonic() + 60) as peer:
                    peer.sendall(b"0" * len(invitation.coordinator_key))

            threading.Thread(target=answer).start()
            with self.assertRaisesRegex(ConnectionError, "is not rank 0 of this job"):
                invitation.follow()


unittest.main()

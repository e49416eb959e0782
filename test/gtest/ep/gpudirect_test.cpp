// How experts between nodes set up their network, on a GPU with a stand-in for the NIC.
#include "channels/model.h"
#include "ep/rig.h"

namespace stretto::test {
namespace {

// Returns whether the NIC read the rows from the GPU.
bool rows_cross_by_gpudirect(Rig& rig) {
  rig.check(*rig.make(rig.workload(STRETTO_EP_LAYOUT_BY_RANK), {}));
  const NicCounts before = nic_counts();
  for (const stretto_ep_layout_t layout : layouts) {
    Workload workload = rig.workload(layout, 300);
    workload.hidden = 1024;
    rig.check_on_each_path(workload);
  }
  EXPECT_EQ(nic_counts().registrations, before.registrations);
  rig.oob_barrier();
  return nic_counts().bytes_read != before.bytes_read;
}

TEST_F(GpuNodes, UseGpuDirectOnlyIfItWorksOnAllRanks) {
  for (const Nic nic : {Nic::works, Nic::cannot_register, Nic::corrupts, Nic::loses_payloads,
                        Nic::breaks_connections}) {
    SCOPED_TRACE(static_cast<int>(nic));
    on_bare_processes(3, [nic](const ucc_oob_coll_t& oob) {
      use_nic(oob.oob_ep == 1 ? nic : Nic::works);
      Rig rig(oob, "internode", {0, 0, 1});
      EXPECT_EQ(rows_cross_by_gpudirect(rig), nic == Nic::works);
    });
  }
}

TEST_F(GpuNodes, DoWithoutGpuDirectIfOneRankIsToldTo) {
  on_bare_processes(2, [](const ucc_oob_coll_t& oob) {
    use_nic(Nic::works);
    Rig rig(oob, "internode", {0, 1},
            {{{"TL_CUDA_PARCELS_ON_GPU", oob.oob_ep == 0 ? "off" : "auto"}}});
    EXPECT_FALSE(rows_cross_by_gpudirect(rig));
  });
}

// The rows fill chunks that are longer than the proxy's staging buffers.
TEST_F(GpuNodes, WorkIfOnlyOneRankKeepsItsChunksOnTheGpu) {
  for (const bool masks : {false, true}) {
    SCOPED_TRACE(masks);
    on_bare_processes(2, [masks](const ucc_oob_coll_t& oob) {
      Rig rig(oob, "internode", {0, 1},
              {{{"TL_CUDA_PARCELS_ON_GPU", oob.oob_ep == 0 ? "y" : "n"}}});
      ASSERT_EQ(masks ? stretto_ep_enable_masking(rig.member().team()) : UCC_OK, UCC_OK);
      Workload workload = rig.workload(STRETTO_EP_LAYOUT_BY_RANK);
      workload.tokens = {600, 600};
      workload.hidden = 7168;
      workload.top_k = workload.local_experts = 8;
      workload.routing = Routing::distinct;
      workload.ranks_act_as_nodes = masks;
      rig.check(*rig.make(workload, {}));
      rig.oob_barrier();
    });
  }
}

// Rank 1 comes to its plan only after rank 0's init has returned.
TEST_F(GpuNodes, InitTheirFirstPlanWithoutWaitingForPeers) {
  on_bare_processes(2, [](const ucc_oob_coll_t& oob) {
    Rig rig(oob, "internode", {0, 1});
    const auto batch = rig.make(rig.workload(STRETTO_EP_LAYOUT_BY_RANK), {});
    if (rig.rank() == 0) {
      batch->plan();
    }
    rig.oob_barrier();
    rig.check(*batch);
    rig.oob_barrier();
  });
}

}  // namespace
}  // namespace stretto::test

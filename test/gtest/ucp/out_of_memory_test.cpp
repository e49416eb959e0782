// A send that finds no memory fails its own call, and leaves the connection to the other teams.
#include <cstdlib>
#include <vector>

#include "support/pool_blocks.h"
#include "support/processes.h"

namespace stretto::test {
namespace {

constexpr std::size_t block_bytes = 7 * kib;

ucc_status_t broadcast(const Member& member, ucc_team_h team, std::vector<char>& data) {
  return member.run({.mask = UCC_COLL_ARGS_FIELD_FLAGS,
                     .coll_type = UCC_COLL_TYPE_BCAST,
                     .src = {{data.data(), data.size(), UCC_DT_UINT8, UCC_MEMORY_TYPE_HOST}},
                     .flags = UCC_COLL_ARGS_FLAG_TIMEOUT,
                     .timeout = 20},
                    team);
}

// Over shared memory such a message is sent from a copy.
TEST(UcpOutOfMemory, ASendThatFailsLeavesTheConnectionWhole) {
  on_bare_processes(2, [](const ucc_oob_coll_t& oob) {
    setenv("UCX_TLS", "sm", 1);
    const Member member(oob, {{{"TLS", "ucp"}}});
    ucc_team_h doomed =
        member.make_team({.mask = UCC_TEAM_PARAM_FIELD_EP | UCC_TEAM_PARAM_FIELD_OOB,
                          .ep = member.rank(),
                          .oob = member.oob()});
    std::vector<char> data(block_bytes, member.rank() == 0 ? 'x' : ' ');
    shortest_refused_pool_block = member.rank() == 0 ? block_bytes : unlimited;
    const ucc_status_t status = broadcast(member, doomed, data);
    shortest_refused_pool_block = unlimited;
    EXPECT_EQ(status, UCC_ERR_NO_MEMORY);
    oob_barrier_with_progress(member);

    EXPECT_EQ(broadcast(member, member.team(), data), UCC_OK);
    EXPECT_EQ(data, std::vector(block_bytes, 'x'));
    ucc_team_destroy(doomed);
  });
}

}  // namespace
}  // namespace stretto::test

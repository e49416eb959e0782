// A send that finds no memory fails its own call, and leaves the connection to the other teams.
#include <cstdlib>
#include <vector>

#include "support/processes.h"

namespace {

constexpr std::size_t block_bytes = 7 * stretto::kib;
thread_local bool refuses_blocks = false;

}  // namespace

// The pools get their blocks from here.
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  const auto boundary = static_cast<std::size_t>(alignment);
  void* block =
      refuses_blocks && bytes >= block_bytes
          ? nullptr
          : std::aligned_alloc(boundary, stretto::round_up(bytes + (bytes == 0), boundary));
  return block != nullptr ? block : throw std::bad_alloc();
}
void operator delete(void* block, std::align_val_t /*alignment*/) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept {
  std::free(block);
}

namespace stretto::test {
namespace {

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
    refuses_blocks = member.rank() == 0;
    const ucc_status_t status = broadcast(member, doomed, data);
    refuses_blocks = false;
    EXPECT_EQ(status, UCC_ERR_NO_MEMORY);
    oob_barrier_with_progress(member);

    EXPECT_EQ(broadcast(member, member.team(), data), UCC_OK);
    EXPECT_EQ(data, std::vector(block_bytes, 'x'));
    ucc_team_destroy(doomed);
  });
}

}  // namespace
}  // namespace stretto::test

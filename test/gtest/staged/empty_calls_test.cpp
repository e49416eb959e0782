// Calls without data in a graph, whose replays the host does not see.
#include "staged/rig.h"
#include "support/calls.h"

namespace stretto::test {
namespace {

ucc_status_t capture_empty_call(const DeviceRank& self) {
  ucc_coll_args_t args = sum_in_place({});
  args.dst.info.mem_type = UCC_MEMORY_TYPE_CUDA;
  ucc_coll_req_h request = nullptr;
  EXPECT_EQ(ucc_collective_init(&args, &request, self.member.team()), UCC_OK);
  self.device.begin_capture();
  const ucc_status_t status = self.post_on_stream(request);
  EXPECT_EQ(self.device.end_capture(), 0);
  EXPECT_EQ(ucc_collective_finalize(request), UCC_OK);
  return status;
}

void expect_a_right_sum(const DeviceRank& self) {
  int value = 1;
  EXPECT_EQ(self.member.run(sum_in_place({&value, 1})), UCC_OK);
  EXPECT_EQ(value, 2);
}

TEST(EmptyCallInAGraph, MayBeReplayedWhileAPeerPostsItWithoutAKind) {
  on_devices("0,0", {}, [](const DeviceRank& self) {
    if (self.member.rank() == 0) {
      EXPECT_EQ(capture_empty_call(self), UCC_OK);
    }
    for (int replay = 0; replay < 3; ++replay) {
      EXPECT_TRUE(self.member.rank() == 0 || self.member.run(sum_in_place({})) == UCC_OK);
      expect_a_right_sum(self);
    }
  });
}

TEST(EmptyCallInAGraph, IsRefusedBetweenNodes) {
  on_devices("0,1", {}, [](const DeviceRank& self) {
    if (self.member.rank() == 0) {
      EXPECT_THAT(log_of([&] { EXPECT_EQ(capture_empty_call(self), UCC_ERR_NOT_SUPPORTED); }),
                  testing::HasSubstr("a graph cannot replay"));
    }
    expect_a_right_sum(self);
  });
}

}  // namespace
}  // namespace stretto::test

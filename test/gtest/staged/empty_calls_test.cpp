// Calls without data in a graph, whose replays the host does not see.
#include "staged/rig.h"
#include "support/calls.h"

namespace stretto::test {
namespace {

ucc_status_t capture_empty_call(const Seat& seat) {
  ucc_coll_args_t args = sum_in_place({});
  args.dst.info.mem_type = UCC_MEMORY_TYPE_CUDA;
  ucc_coll_req_h request = nullptr;
  EXPECT_EQ(ucc_collective_init(&args, &request, seat.member.team()), UCC_OK);
  seat.device.begin_capture();
  const ucc_status_t status = seat.post_on_stream(request);
  EXPECT_EQ(seat.device.end_capture(), 0);
  EXPECT_EQ(ucc_collective_finalize(request), UCC_OK);
  return status;
}

void expect_a_right_sum(const Seat& seat) {
  int value = 1;
  EXPECT_EQ(seat.member.run(sum_in_place({&value, 1})), UCC_OK);
  EXPECT_EQ(value, 2);
}

TEST(EmptyCallInAGraph, MayBeReplayedWhileAPeerPostsItWithoutAKind) {
  on_devices("0,0", {}, [](const Seat& seat) {
    if (seat.member.rank() == 0) {
      EXPECT_EQ(capture_empty_call(seat), UCC_OK);
    }
    for (int replay = 0; replay < 3; ++replay) {
      EXPECT_TRUE(seat.member.rank() == 0 || seat.member.run(sum_in_place({})) == UCC_OK);
      expect_a_right_sum(seat);
    }
  });
}

TEST(EmptyCallInAGraph, IsRefusedBetweenNodes) {
  on_devices("0,1", {}, [](const Seat& seat) {
    if (seat.member.rank() == 0) {
      EXPECT_THAT(log_of([&] { EXPECT_EQ(capture_empty_call(seat), UCC_ERR_NOT_SUPPORTED); }),
                  testing::HasSubstr("a graph cannot replay"));
    }
    expect_a_right_sum(seat);
  });
}

}  // namespace
}  // namespace stretto::test

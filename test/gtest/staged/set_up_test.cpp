// A team's first GPU call, whose set-up among the ranks goes on in the background.
#include <stretto/faults.h>

#include <list>
#include <thread>

#include "staged/rig.h"
#include "support/calls.h"
#include "support/fatal.h"

namespace stretto::test {
namespace {

using testing::HasSubstr;

const Settings always_on_rails{{"TL_HIER_TUNE", "cuda:inf"}};

Case sum_for(const DeviceRank& self, std::uint64_t seed = 0) {
  return {.size = self.member.size(), .count = 1000, .seed = seed};
}

// Runs `body` on one node, and on two, where tl/hier sets up sub-teams as well.
void on_both_layouts(const std::function<void(const DeviceRank&)>& body) {
  on_devices("0,0,0", {}, body);
  on_devices("0,0,1,1", always_on_rails, body);
}

TEST(FirstGpuCall, InitAndAPlainPostWaitForNoPeer) {
  on_both_layouts([](const DeviceRank& self) {
    if (self.member.rank() != 0) {
      self.oob_barrier();
    }
    CheckedDeviceCall call(self, sum_for(self), self.member.rank());
    call.start(Post::plain);
    if (self.member.rank() == 0) {
      EXPECT_EQ(call.status(), UCC_INPROGRESS);
      self.oob_barrier();
    }
    call.finish(Post::plain);
    EXPECT_THAT(call.choice(), testing::Not(testing::StartsWith("shm")));
  });
}

// As with MPI_Iallreduce and MPI_Send on one rank, and MPI_Recv and MPI_Iallreduce on the other.
TEST(FirstGpuCall, ASendPassesIt) {
  on_devices("0,0", {}, [](const DeviceRank& self) {
    const Rank rank = self.member.rank();
    std::optional<CheckedDeviceCall> sum;
    if (rank == 0) {
      sum.emplace(self, sum_for(self), rank).start(Post::plain);
    }
    CheckedCall message({.op = Op::bcast, .size = 2, .count = 1'000'000, .active_set = ActiveSet{}},
                        rank);
    message.init(self.member.team());
    ASSERT_EQ(message.post(), UCC_OK);
    self.member.wait(message.request());
    message.verify();
    if (rank == 1) {
      sum.emplace(self, sum_for(self), rank).start(Post::plain);
    }
    sum->finish(Post::plain);
  });
}

// Rank 0 waits in its post for a rank that has made the init, and then calls the library no more.
TEST(FirstGpuCall, SetUpNeedsNoProgressFromTheCaller) {
  on_both_layouts([](const DeviceRank& self) {
    CheckedDeviceCall call(self, sum_for(self), self.member.rank());
    if (self.member.rank() != 0) {
      self.oob_barrier();
    }
    call.start(Post::on_stream);
    if (self.member.rank() == 0) {
      self.oob_barrier();
    }
    call.finish(Post::on_stream);
  });
}

// Only rank 0 holds its calls back, since the others find the set-up done. All have one shape, so
// a wrong order would give wrong sums.
void post_behind_the_first_call(const DeviceRank& self) {
  const Rank rank = self.member.rank();
  if (rank != 0) {
    self.oob_barrier();
  }
  std::list<CheckedDeviceCall> calls;
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    const bool on_device = seed % 2 == 0;
    calls.emplace_back(self, sum_for(self, seed), rank, DeviceBuffers{{on_device, on_device}});
    if (rank != 0 && seed == 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(300));
    }
    calls.back().start(Post::plain);
  }
  if (rank == 0) {
    self.oob_barrier();
  }
  run_on_device(self, sum_for(self, 6), Post::on_stream);
  for (CheckedDeviceCall& call : calls) {
    call.finish(Post::plain);
  }
}

TEST(FirstGpuCall, LaterPostsKeepTheirOrder) {
  on_both_layouts(post_behind_the_first_call);
  on_devices("0,0,0", {{"CHECK", "y"}}, post_behind_the_first_call);
}

TEST(FirstGpuCall, LaterPostsKeepTheirOrderIfTheVoteFails) {
  on_bare_processes(3, [](const ucc_oob_coll_t& oob) {
    if (oob.oob_ep == 2) {
      setenv(unshared_device_variable, "", 1);
    }
    setenv("UCC_TL_CUDA_LINKS", "nxx,xnx,xxn", 1);
    with_device(oob, "0,0,0", {}, [](const DeviceRank& self) {
      post_behind_the_first_call(self);
      run_on_device(self, sum_for(self), Post::plain, "shm/");
    });
  });
}

TEST(FirstGpuCall, ARequestMayBeDroppedDuringSetUp) {
  on_both_layouts([](const DeviceRank& self) {
    if (self.member.rank() == 0) {
      const CheckedDeviceCall dropped(self, sum_for(self), 0);
    }
    self.oob_barrier();
    run_on_device(self, sum_for(self), Post::plain);
  });
}

// The others make the staged call only after the first one, and rank 0 then waits for its stream
// alone.
TEST(FirstGpuCall, AStagedCallOnAStreamDoesNotStopIt) {
  on_devices("0,0,0", {{"SETUP_TIMEOUT", "20s"}}, [](const DeviceRank& self) {
    const Rank rank = self.member.rank();
    CheckedDeviceCall staged(
        self, {.op = Op::bcast, .size = 3, .root = 1, .count = 9, .active_set = ActiveSet{}}, rank);
    if (rank != 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(300));
    }
    CheckedDeviceCall first(self, sum_for(self), rank);
    first.start(Post::plain);
    if (rank != 0) {
      self.member.wait(first.request());
    }
    staged.start(Post::on_stream);
    staged.finish(Post::on_stream);
    first.finish(Post::plain);
  });
}

// The result of rank 0's first call, when the other rank does `instead`.
std::string failure_of_lone_call(const Settings& settings, Post how, ucc_status_t expected,
                                 const std::function<void(const DeviceRank&)>& instead) {
  const Shared<std::array<char, 1024>> message;
  Settings all = settings;
  all.push_back(outliving);
  all.emplace_back("LOG_LEVEL", "fatal");
  on_devices("0,0", all, [&](const DeviceRank& self) {
    if (self.member.rank() == 1) {
      return instead(self);
    }
    CheckedDeviceCall call(self, sum_for(self), 0);
    call.start(how);
    EXPECT_EQ(self.member.wait(call.request()), expected);
    std::string_view(stretto_request_error(call.request())).copy(message->data(), 1023);
  });
  return message->data();
}

TEST(FirstGpuCall, AnAbsentRankIsATimeout) {
  for (const Post how : {Post::plain, Post::on_stream}) {
    EXPECT_THAT(failure_of_lone_call({{"SETUP_TIMEOUT", "2s"}}, how, UCC_ERR_TIMED_OUT,
                                     [](const DeviceRank& /*self*/) {}),
                HasSubstr("first GPU call: some rank did not take part"));
  }
}

TEST(FirstGpuCall, ALoneRefusalReachesThePeer) {
  const auto refuse = [](const DeviceRank& self) {
    ucc_coll_args_t args = call_of(UCC_COLL_TYPE_ALLREDUCE, {}, {}, UCC_COLL_ARGS_FLAG_IN_PLACE);
    args.dst.info = {nullptr, 9, UCC_DT_INT32, UCC_MEMORY_TYPE_CUDA};
    ucc_coll_req_h request = nullptr;
    EXPECT_EQ(ucc_collective_init(&args, &request, self.member.team()), UCC_ERR_INVALID_PARAM);
  };
  for (const Post how : {Post::plain, Post::on_stream}) {
    EXPECT_THAT(failure_of_lone_call({}, how, UCC_ERR_INVALID_PARAM, refuse),
                HasSubstr("refused a call"));
  }
}

TEST(FirstGpuCall, APeerThatPassesHostMemoryIsAMismatch) {
  const auto sum_on_host = [](const DeviceRank& self) {
    CheckedCall call(sum_for(self), 1);
    call.init(self.member.team());
    ASSERT_EQ(call.post(), UCC_OK);
    EXPECT_EQ(self.member.wait(call.request()), UCC_ERR_INVALID_PARAM);
  };
  for (const Post how : {Post::plain, Post::on_stream}) {
    EXPECT_THAT(failure_of_lone_call({}, how, UCC_ERR_INVALID_PARAM, sum_on_host),
                HasSubstr("arguments differ"));
  }
}

}  // namespace
}  // namespace stretto::test

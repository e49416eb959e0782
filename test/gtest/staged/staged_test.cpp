// Collectives on device memory where no device transport serves the whole team.
#include <sched.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <list>
#include <thread>

#include "algorithms/harness/forcing.h"
#include "staged/rig.h"
#include "support/calls.h"
#include "support/fatal.h"
#include "support/gpu.h"

namespace stretto::test {
namespace {

using testing::HasSubstr;

const Settings no_device_transport{{"TLS", "^GPU,nccl"}};
const Settings rails_at_any_size{{"TL_HIER_TUNE", "cuda:inf"}};
constexpr std::array on_rails{Op::allgather, Op::allgatherv,     Op::allreduce,      Op::bcast,
                              Op::reduce,    Op::reduce_scatter, Op::reduce_scatterv};

Post post_for(std::uint64_t seed) { return seed % 2 == 0 ? Post::plain : Post::on_stream; }

void run_every_collective(const DeviceRank& self, std::string_view choice = {}) {
  for (std::uint64_t seed = 0; seed < 4 * seed_count(); ++seed) {
    for (const Op op : all_collectives) {
      const Case test = random_case(op, self.member.size(), seed, seed % 4 < 2 ? 20 : 20000);
      run_on_device(self, test, post_for(seed), choice);
    }
  }
}

// A case that tl/hier takes on its rails.
Case rail_case(Op op, Rank size, std::uint64_t seed, std::size_t count) {
  Case test = random_case(op, size, seed);
  test.count = count;
  test.datatype = test.reduction == UCC_OP_AVG ? UCC_DT_FLOAT32 : test.datatype;
  return test;
}

TEST(Staged, EveryCollectiveWorksAcrossNodes) {
  for (const char* nodes : {"0,1", "0,0,1", "0,1,0,1"}) {
    on_devices(nodes, {}, [](const DeviceRank& self) { run_every_collective(self); });
  }
}

TEST(Staged, EveryCollectiveWorksWithoutADeviceTransport) {
  on_devices("0,0,0", no_device_transport,
             [](const DeviceRank& self) { run_every_collective(self, "shm/"); });
}

TEST(Staged, EveryCollectiveWorksWithoutPeerAccessAndOnManagedMemory) {
  if (!has_gpu()) {
    GTEST_SKIP() << "no GPU is usable, and the other tests here run on a simulated one";
  }
  on_devices("0,0", {{"TL_CUDA_LINKS", "nx,xn"}}, [](const DeviceRank& self) {
    run_on_device(self, {.size = 2, .count = 9}, Post::plain, "shm/");
    run_every_collective(self);
    self.device.allocates_managed = true;
    for (const Post how : {Post::plain, Post::on_stream}) {
      run_on_device(self, {.size = 2, .count = 9000}, how, "shm/");
    }
  });
}

TEST(Staged, ATeamOfOneCopiesOnItsDevice) {
  on_devices("0", no_device_transport, [](const DeviceRank& self) {
    run_every_collective(self, "self/");
    run_on_device(self, {.count = 9, .reduction = UCC_OP_LOR}, Post::on_stream, "self/");
    CheckedDeviceCall call(self, {.count = 9}, 0);
    self.device.begin_capture();
    EXPECT_EQ(self.post_on_stream(call.request()), UCC_OK);
    EXPECT_EQ(call.status(), UCC_OK);
    EXPECT_EQ(self.device.end_capture(), 1);
  });
}

TEST(Staged, ActiveSetsSendAndReceiveInAnyOrder) {
  on_devices("0,1", {}, [](const DeviceRank& self) {
    const Rank rank = self.member.rank();
    const auto from = [](Rank root) {
      return Case{.op = Op::bcast,
                  .size = 2,
                  .root = root,
                  .count = 50000,
                  .seed = root,
                  .active_set = ActiveSet{},
                  .tag = root};
    };
    CheckedDeviceCall send(self, from(rank), rank);
    CheckedDeviceCall receive(self, from(1 - rank), rank);
    receive.start(Post::plain);
    send.start(Post::plain);
    receive.finish(Post::plain);
    send.finish(Post::plain);
  });
}

TEST(Staged, HierUsesTheDeviceTransportInsideNodes) {
  on_devices("0,0,1,1", rails_at_any_size, [](const DeviceRank& self) {
    for (std::uint64_t seed = 0; seed < 6 * seed_count(); ++seed) {
      for (const Op op : on_rails) {
        const Case test = rail_case(op, 4, seed, std::array{1, 37, 20001}[seed % 3]);
        const bool may_be_empty = op == Op::allgatherv || op == Op::reduce_scatterv;
        run_on_device(self, test, post_for(seed),
                      may_be_empty && test.count == 1 ? ""
                      : op == Op::bcast               ? "hier/2step"
                                                      : "hier/split_rail");
      }
    }
  });
}

TEST(Staged, HierStagesWholeCallsWhereRailsWouldNotPay) {
  const auto expect = [](std::size_t count, std::string_view choice) {
    return [=](const DeviceRank& self) {
      run_on_device(self, {.op = Op::reduce, .size = self.member.size(), .count = count},
                    Post::on_stream, choice);
    };
  };
  on_devices("0,0,1,1", {}, [&](const DeviceRank& self) {
    expect(1000, "hier/2step")(self);
    expect(100000, "hier/split_rail")(self);
  });
  on_devices("0,0,1,1", no_device_transport, expect(100000, "hier/2step"));
}

// Rank 0 posts while its stream is blocked and its peers have posted nothing. Host calls lie
// between the others, and no rank makes progress until its stream has ended.
TEST(Staged, PostsWaitNeitherForTheStreamNorForPeers) {
  on_devices("0,0,1,1", {}, [](const DeviceRank& self) {
    const Rank rank = self.member.rank();
    std::list<CheckedDeviceCall> calls;
    std::list<CheckedCall> host_calls;
    for (const std::size_t count : {100, 100000}) {
      for (const Op op : {Op::allreduce, Op::alltoall}) {
        calls.emplace_back(self, rail_case(op, 4, count, count), rank);
        host_calls.emplace_back(rail_case(op, 4, count + 1, 10), rank).init(self.member.team());
      }
    }
    std::atomic<bool> may_go = rank != 0;
    self.device.enqueue([&] { may_go.wait(false); });
    if (rank != 0) {
      self.oob_barrier();
    }
    for (auto host_call = host_calls.begin(); CheckedDeviceCall & call : calls) {
      call.start(Post::on_stream);
      EXPECT_EQ(host_call++->post(), UCC_OK);
    }
    if (rank == 0) {
      self.oob_barrier();
      may_go = true;
      may_go.notify_one();
    }
    for (CheckedDeviceCall& call : calls) {
      call.finish(Post::on_stream);
    }
    for (CheckedCall& host_call : host_calls) {
      self.member.wait(host_call.request());
      host_call.verify();
    }
  });
}

// The engine's stream is blocked until the plain post has ended.
TEST(Staged, APlainPostLeavesTheStreamOfAnEarlierTriggeredOne) {
  const auto post_both_ways = [](const DeviceRank& self) {
    CheckedDeviceCall call(self, {.size = self.member.size(), .count = 9, .runs = 2},
                           self.member.rank());
    call.start(Post::on_stream);
    call.finish(Post::on_stream);
    std::atomic<bool> may_go = false;
    self.device.enqueue([&] { may_go.wait(false); });
    EXPECT_EQ(ucc_collective_post(call.request()), UCC_OK);
    progress_until(self.member, [&] { return call.status() != UCC_INPROGRESS; }, 30);
    EXPECT_EQ(call.status(), UCC_OK);
    may_go = true;
    may_go.notify_one();
    self.device.synchronize();
    self.member.wait(call.request());
  };
  on_devices("0,0", {}, post_both_ways);
  on_devices("0,0,1,1", rails_at_any_size, post_both_ways);
}

// Setting a device up, taking more memory and destroying a team may each wait for all streams.
TEST(Staged, AHeldStreamDoesNotStopSetUpOrTearDown) {
  on_devices("0,0,1,1", {}, [](const DeviceRank& self) {
    const Rank rank = self.member.rank();
    CheckedDeviceCall first(self, {.size = 4, .count = 9, .runs = 3}, rank);
    const auto while_held = [&](const std::function<void()>& work) {
      self.device.enqueue([] { std::this_thread::sleep_for(std::chrono::milliseconds(300)); });
      first.start(Post::on_stream);
      work();
      first.finish(Post::on_stream);
    };
    ucc_team_h team =
        self.member.make_team({.mask = UCC_TEAM_PARAM_FIELD_OOB, .oob = self.member.oob()});
    constexpr std::size_t bytes = 40 * mib;
    const ucc_coll_buffer_info_t info{self.device.allocate(bytes), bytes, UCC_DT_UINT8,
                                      UCC_MEMORY_TYPE_CUDA};
    for (const ucc_coll_type_t type : {UCC_COLL_TYPE_ALLREDUCE, UCC_COLL_TYPE_ALLTOALL}) {
      while_held([&] {
        ucc_coll_args_t args = call_of(type, {}, {}, UCC_COLL_ARGS_FLAG_IN_PLACE);
        args.dst.info = info;
        ucc_coll_req_h request = nullptr;
        ASSERT_EQ(ucc_collective_init(&args, &request, team), UCC_OK);
        EXPECT_EQ(ucc_collective_finalize(request), UCC_OK);
      });
    }
    while_held([&] { EXPECT_EQ(ucc_team_destroy(team), UCC_OK); });
  });
}

// More is posted than a stream's queue holds, so posts block until earlier calls have ended.
TEST(Staged, AFullStreamDoesNotStopTheProgressThread) {
  const auto flood = [](const DeviceRank& self) {
    std::array<int, 2> values{static_cast<int>(self.member.rank()), 0};
    const Bytes on_device(self.device.allocate(sizeof values), sizeof values);
    self.device.copy(on_device, bytes_of(values));
    self.device.synchronize();
    ucc_coll_args_t args = sum_in_place(values);
    args.dst.info.buffer = on_device.data();
    args.op = UCC_OP_MAX;
    std::vector<ucc_coll_req_h> requests(self.device.transport() == "cuda" ? 1000 : 300);
    for (ucc_coll_req_h& request : requests) {
      ASSERT_EQ(ucc_collective_init(&args, &request, self.member.team()), UCC_OK);
    }
    if (self.member.rank() == 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
    }
    for (ucc_coll_req_h request : requests) {
      ASSERT_EQ(self.post_on_stream(request), UCC_OK);
    }
    self.device.copy(bytes_of(values), on_device);
    self.device.synchronize();
    EXPECT_EQ(values[0], self.member.size() - 1);
    for (ucc_coll_req_h request : requests) {
      EXPECT_EQ(self.member.wait(request), UCC_OK);
      EXPECT_EQ(ucc_collective_finalize(request), UCC_OK);
    }
  };
  on_devices("0,1", {}, flood);
  on_devices("0,0,1,1", rails_at_any_size, flood);
}

TEST(Staged, ACaptureIsRefusedBeforeAnythingIsQueued) {
  on_devices("0,0,1,1", {}, [](const DeviceRank& self) {
    for (const std::size_t count : {100, 100000}) {
      CheckedDeviceCall call(self, rail_case(Op::bcast, 4, 0, count), self.member.rank());
      self.device.begin_capture();
      EXPECT_THAT(
          log_of([&] { EXPECT_EQ(self.post_on_stream(call.request()), UCC_ERR_NOT_SUPPORTED); }),
          HasSubstr("a graph cannot replay"));
      EXPECT_EQ(self.device.end_capture(), 0);
      call.start(Post::on_stream);
      call.finish(Post::on_stream);
    }
  });
}

// The CPUs that the library's progress thread may use.
int cpus_of_progress_thread() {
  cpu_set_t cpus{};
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::ifstream(thread.path() / "comm") >> name;
    if (name == "stretto") {
      sched_getaffinity(std::stoi(thread.path().filename()), sizeof cpus, &cpus);
    }
  }
  return CPU_COUNT(&cpus);
}

// The caller spins on its CPU while it waits for the stream.
TEST(Staged, TheHostCallDoesNotShareTheOnlyCpuOfABoundRank) {
  cpu_set_t allowed;
  ASSERT_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
  if (CPU_COUNT(&allowed) == 1) {
    GTEST_SKIP() << "only one CPU is usable";
  }
  on_bare_processes(2, [](const ucc_oob_coll_t& oob) {
    cpu_set_t own{};
    CPU_SET(sched_getcpu(), &own);
    ASSERT_EQ(sched_setaffinity(0, sizeof own, &own), 0);
    with_device(oob, "0,0", no_device_transport, [](const DeviceRank& self) {
      run_on_device(self, {.size = 2, .count = 9}, Post::on_stream);
      EXPECT_GT(cpus_of_progress_thread(), 1);
    });
    ASSERT_EQ(sched_getaffinity(0, sizeof own, &own), 0);
    EXPECT_EQ(CPU_COUNT(&own), 1);
  });
}

// The longer call runs in chunks, and so holds the stream at several points.
TEST(Staged, ATimeoutReleasesTheStreamOfAProgramThatHandlesFailures) {
  for (const std::size_t count : {9, 9000}) {
    on_devices("0,1", {{"STAGING_CHUNK_SIZE", "1k"}, outliving}, [count](const DeviceRank& self) {
      CheckedDeviceCall call(self, {.size = 2, .count = count, .timeout_seconds = 0.3},
                             self.member.rank());
      if (self.member.rank() == 0) {
        EXPECT_THAT(log_of([&] {
                      call.start(Post::on_stream);
                      self.device.synchronize();
                      EXPECT_EQ(self.member.wait(call.request()), UCC_ERR_TIMED_OUT);
                    }),
                    HasSubstr("waiting for rank 1"));
      }
    });
  }
}

// Whether rank 0 waits for its stream or exits at once, it must not get past rank 1's absence.
TEST(Staged, AFailureOnAStreamEndsTheProcessBeforeLaterWorkRuns) {
  for (const bool exits : {false, true}) {
    expect_rank_0_to_be_ended(
        2, "waiting for rank 1 (", [&](const ucc_oob_coll_t& oob, std::atomic<bool>& has_run) {
          with_device(oob, "0,0", no_device_transport, [&](const DeviceRank& self) {
            CheckedDeviceCall call(self, {.size = 2, .count = 9, .timeout_seconds = 0.3},
                                   oob.oob_ep);
            if (oob.oob_ep == 1) {
              stay_until_rank_0_ends();
            }
            call.start(Post::on_stream);
            self.device.enqueue([&] { has_run = true; });
            exits ? std::exit(EXIT_SUCCESS) : self.device.synchronize();
          });
        });
  }
}

TEST(Staged, ASettingLetsRanksAndBuffersDifferInMemoryType) {
  for (const char* nodes : {"0,0,0", "0,0,1,1"}) {
    on_devices(nodes, {{"MIXED_MEMORY", "y"}}, [](const DeviceRank& self) {
      for (std::uint64_t seed = 0; seed < 3 * seed_count(); ++seed) {
        for (const Op op : all_collectives) {
          Case test = random_case(op, self.member.size(), seed, 1000);
          test.tag = seed == 1 ? std::optional<ucc_coll_id_t>(5) : std::nullopt;
          const std::uint64_t places = seed + self.member.rank();
          run_on_device(self, test, Post::plain, {},
                        {.on_device = {(places & 1) != 0, (places & 2) != 0}});
        }
      }
    });
  }
}

// Rank 0 posts both calls before it makes progress, so its second meets rank 1's first.
TEST(Staged, ACallOnTheWrongMemoryDoesNotMatchTheNextOne) {
  on_devices("0,0", {outliving, {"LOG_LEVEL", "fatal"}}, [](const DeviceRank& self) {
    const Rank rank = self.member.rank();
    run_on_device(self, {.size = 2, .count = 9}, Post::plain);
    self.oob_barrier();
    CheckedDeviceCall first(self, {.size = 2, .count = 9}, rank, {{rank == 0, rank == 0}});
    first.start(Post::plain);
    if (rank == 0) {
      CheckedDeviceCall second(self, {.size = 2, .count = 9, .seed = 1}, rank, {{false, false}});
      second.start(Post::plain);
      EXPECT_EQ(self.member.wait(second.request()), UCC_ERR_INVALID_PARAM);
    }
    EXPECT_LT(self.member.wait(first.request()), UCC_OK);
  });
}

// Every rank but `idle` sends its number to all of those.
class ExchangeWithout : NonMovable {
 public:
  ExchangeWithout(const DeviceRank& self, Rank idle, bool on_device) : self_(self), idle_(idle) {
    const Rank rank = self.member.rank();
    sent_.fill(static_cast<int>(rank));
    counts_.fill(rank == idle ? 0 : 1);
    counts_[idle] = 0;
    const auto side = [&](Values& values, Bytes& memory) -> ucc_coll_buffer_info_v_t {
      memory =
          on_device ? Bytes(self.device.allocate(sizeof values), sizeof values) : bytes_of(values);
      if (on_device) {
        self.device.copy(memory, bytes_of(values));
      }
      return {rank == idle ? nullptr : memory.data(), counts_.data(), places_.data(), UCC_DT_INT32,
              UCC_MEMORY_TYPE_UNKNOWN};
    };
    Bytes source;
    ucc_coll_args_t args =
        call_of(UCC_COLL_TYPE_ALLTOALLV, {}, {},
                UCC_COLL_ARGS_FLAG_COUNT_64BIT | UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT);
    args.src.info_v = side(sent_, source);
    args.dst.info_v = side(received_, result_);
    self.device.synchronize();
    request = launch::init_request(args, self.member.team());
  }

  void verify(std::string_view transport) {
    EXPECT_EQ(self_.member.wait(request), UCC_OK);
    EXPECT_EQ(launch::choice_of(request).transport, transport);
    EXPECT_EQ(ucc_collective_finalize(request), UCC_OK);
    if (result_.data() != bytes_of(received_).data()) {
      self_.device.copy(bytes_of(received_), result_);
      self_.device.synchronize();
    }
    for (int peer = 0; peer < 3; ++peer) {
      EXPECT_EQ(received_[peer], counts_[peer] != 0 ? peer : -1)
          << "with rank " << idle_ << " idle";
    }
  }

  ucc_coll_req_h request = nullptr;

 private:
  using Values = std::array<int, 3>;

  const DeviceRank& self_;
  Rank idle_;
  Values sent_{};
  Values received_{-1, -1, -1};
  std::array<std::uint64_t, 3> counts_{};
  std::array<std::uint64_t, 3> places_{0, 1, 2};
  Bytes result_;
};

// The first of these is the team's first GPU call, and all are open at once.
TEST(Staged, AnIdleRankLearnsTheMemoryTypeFromItsPeers) {
  on_devices("0,0,0", {}, [](const DeviceRank& self) {
    std::list<ExchangeWithout> calls;
    for (Rank call = 0; call < 9; ++call) {
      ucc_coll_req_h request = calls.emplace_back(self, call / 3, call % 3 != 1).request;
      EXPECT_EQ(call == 8 ? self.post_on_stream(request) : ucc_collective_post(request), UCC_OK);
      if (call % 3 == 2) {
        run_on_device(self, {.size = 3, .count = 5}, Post::plain, self.device.transport());
        for (unsigned place = 0; !calls.empty(); calls.pop_front()) {
          calls.front().verify(place++ == 1 ? "shm" : self.device.transport());
        }
      }
    }
  });
}

// Rank 1 has ended its call and destroyed the team before it can have heard from the root.
TEST(Staged, ARankThatKnowsItsMemoryTypeWaitsForNoAnswer) {
  on_devices("0,0", {}, [](const DeviceRank& self) {
    const Rank rank = self.member.rank();
    ucc_team_h team =
        self.member.make_team({.mask = UCC_TEAM_PARAM_FIELD_OOB, .oob = self.member.oob()});
    std::array values{0, rank == 1 ? 7 : 0};
    std::array<std::uint64_t, 2> counts{1, 1};
    ucc_coll_args_t args = call_of(UCC_COLL_TYPE_GATHERV, std::span(values).subspan(rank, 1), {},
                                   UCC_COLL_ARGS_FLAG_COUNT_64BIT | UCC_COLL_ARGS_FLAG_IN_PLACE);
    args.dst.info_v = {values.data(), counts.data(), nullptr, UCC_DT_INT32,
                       UCC_MEMORY_TYPE_UNKNOWN};
    if (rank == 0) {
      self.oob_barrier();
    }
    EXPECT_EQ(self.member.run(args, team), UCC_OK);
    EXPECT_EQ(values[1], 7);
    EXPECT_EQ(ucc_team_destroy(team), UCC_OK);
    if (rank == 1) {
      self.oob_barrier();
    }
    run_case(self.member, {.op = Op::gatherv, .size = 2, .count = 9});
  });
}

}  // namespace
}  // namespace stretto::test

// GPU buffers of MPI callers: counts above what is sent, and host buffers in the same call.
#include <list>

#include "algorithms/harness/forcing.h"
#include "staged/rig.h"
#include "support/calls.h"
#include "support/roomy_call.h"

namespace stretto::test {
namespace {

const std::pair<std::string, std::string> pmpi{"CALLER", "pmpi"};

// The layer declares no memory type.
DeviceBuffers placed(bool source_on_device, bool result_on_device) {
  return {{source_on_device, result_on_device}, UCC_MEMORY_TYPE_UNKNOWN};
}

// Returns the transport that ran it.
std::string run_roomy(const DeviceRank& self, const RoomyCase& test, bool on_device) {
  RoomyCall call(test, self.member.rank());
  const auto upload = [&](Bytes host) {
    if (!on_device || host.empty()) {
      return host;
    }
    const Bytes copy(self.device.allocate(host.size()), host.size());
    self.device.copy(copy, host);
    return copy;
  };
  const Bytes src = upload(call.sent);
  const Bytes dst = upload(call.received);
  self.device.synchronize();
  ucc_coll_req_h request =
      launch::init_request(call.args(src.data(), dst.data()), self.member.team());
  EXPECT_EQ(ucc_collective_post(request), UCC_OK);
  EXPECT_EQ(self.member.wait(request), UCC_OK);
  std::string transport(launch::choice_of(request).transport);
  EXPECT_EQ(ucc_collective_finalize(request), UCC_OK);
  if (dst.data() != call.received.data()) {
    self.device.copy(call.received, dst);
    self.device.synchronize();
  }
  call.verify();
  return transport;
}

void for_each_roomy_case(const DeviceRank& self, const std::function<void(RoomyCase)>& run) {
  for (const std::uint32_t longest : {900, 100'000}) {
    for (std::uint64_t seed = 0; seed < 6 * seed_count(); ++seed) {
      for (const ucc_coll_type_t type : v_collectives) {
        run({type, self.member.size(), longest, seed});
      }
    }
  }
}

TEST(MpiOnGpus, StagingCopiesBackOnlyWhatWasSent) {
  for (const char* nodes : {"0", "0,0,0", "0,0,1,1"}) {
    on_devices(nodes, {pmpi, {"TLS", "^GPU,nccl"}}, [](const DeviceRank& self) {
      for_each_roomy_case(self, [&](RoomyCase test) { run_roomy(self, test, true); });
    });
  }
}

TEST(MpiOnGpus, TheDeviceTransportIsGivenExactCounts) {
  on_devices("0,0,0", {pmpi}, [](const DeviceRank& self) {
    unsigned on_device = 0;
    for_each_roomy_case(self, [&](RoomyCase test) {
      run_roomy(self, test, self.member.rank() != 1);
      // MPI has no alltoallv that is in place on one rank alone.
      if (test.type != UCC_COLL_TYPE_ALLTOALLV || !test.is_in_place()) {
        on_device += run_roomy(self, test, true) == self.device.transport() ? 1 : 0;
      }
    });
    EXPECT_GE(on_device, 30);
  });
}

TEST(MpiOnGpus, HostAndGpuBuffersMixByDefault) {
  for (const char* nodes : {"0,0,0", "0,0,1,1"}) {
    on_devices(nodes, {pmpi}, [](const DeviceRank& self) {
      for (std::uint64_t seed = 0; seed < 8 * seed_count(); ++seed) {
        for (const Op op : all_collectives) {
          Case test = random_case(op, self.member.size(), seed);
          test.count = seed % 8 < 4 ? test.count : 70'000 / test.element_bytes();
          // One rank has a host buffer or two, or in every fourth case none.
          const std::uint64_t places = self.member.rank() == seed % 3 ? seed : 3;
          run_on_device(self, test, Post::plain, {}, placed((places & 1) != 0, (places & 2) != 0));
        }
      }
    });
  }
}

Case sum_of(std::size_t bytes) { return {.size = 3, .count = bytes / sizeof(int)}; }

TEST(MpiOnGpus, LongCallsWithNoHostBufferUseTheDeviceTransport) {
  on_devices("0,0,0", {pmpi}, [](const DeviceRank& self) {
    const bool is_last = self.member.rank() == 2;
    for (int round = 0; round < 2; ++round) {
      run_on_device(self, sum_of(64 * kib), Post::plain, "shm/", placed(true, !is_last));
      run_on_device(self, sum_of(64 * kib), Post::plain, self.device.transport(),
                    placed(true, true));
      run_on_device(self, sum_of(60 * kib), Post::plain, "shm/", placed(true, true));
    }
  });
}

// Rank 2 is late enough for the others to compare their stalled calls.
TEST(MpiOnGpus, OpenCallsKeepTheirOrderWhileARankIsLate) {
  for (const char* check : {"n", "y"}) {
    on_devices("0,0,0", {pmpi, {"CHECK", check}}, [](const DeviceRank& self) {
      const Rank rank = self.member.rank();
      progress_until(self.member, [&] { return rank != 2; }, 1);
      std::list<CheckedDeviceCall> calls;
      for (std::uint64_t seed = 0; seed < 12; ++seed) {
        Case test = sum_of(seed % 4 == 3 ? 40 : 80 * kib);
        test.seed = seed;
        const bool on_device = seed % 2 == 1 || rank != seed % 3;
        calls.emplace_back(self, test, rank, placed(on_device, on_device)).start(Post::plain);
      }
      for (CheckedDeviceCall& call : calls) {
        call.finish(Post::plain);
      }
    });
  }
}

// Rank 1 begins only once the root's call has ended.
TEST(MpiOnGpus, ARankWithAHostBufferWaitsForNoRound) {
  on_devices("0,0", {pmpi}, [](const DeviceRank& self) {
    const bool is_root = self.member.rank() == 0;
    if (!is_root) {
      self.oob_barrier();
    }
    run_on_device(self, {.op = Op::scatterv, .size = 2, .count = 9}, Post::plain, "shm/",
                  placed(!is_root, !is_root));
    if (is_root) {
      self.oob_barrier();
    }
  });
}

TEST(MpiOnGpus, TheUsersSettingWins) {
  on_devices("0,0,0", {pmpi, {"MIXED_MEMORY", "y"}}, [](const DeviceRank& self) {
    run_on_device(self, sum_of(mib), Post::plain, "shm/", placed(true, true));
  });
  on_devices("0,0,0", {pmpi, {"MIXED_MEMORY", "n"}}, [](const DeviceRank& self) {
    run_on_device(self, sum_of(8), Post::plain, self.device.transport(), placed(true, true));
    int value = 0;
    ucc_coll_args_t args = call_of(UCC_COLL_TYPE_ALLREDUCE, {&value, 1}, {&value, 1});
    args.dst.info.buffer = self.device.allocate(sizeof value);
    EXPECT_EQ(self.member.run(args), UCC_ERR_NOT_SUPPORTED);
  });
}

}  // namespace
}  // namespace stretto::test

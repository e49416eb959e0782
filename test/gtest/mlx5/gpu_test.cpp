// GPU alltoalls with tl/mlx5 turned on. The device is simulated where there is no GPU.
#include <stretto/memory.h>

#include <list>

#include "base/clock.h"
#include "cluster.h"
#include "peer_memory.h"
#include "staged/rig.h"
#include "support/calls.h"
#include "support/fatal.h"

namespace stretto::test {
namespace {

using testing::HasSubstr;
using Mlx5Gpu = ClusterTest;

const DeviceBuffers declared{.type = UCC_MEMORY_TYPE_CUDA};

// One rank. The NIC can register the buffers of calls on `direct`, and not those of calls on
// `staged`.
struct GpuRank {
  Rank rank() const { return staged.member.rank(); }

  const DeviceRank& staged;
  const StreamRank& direct;
  PeerMemory& memory;
};

using Body = std::function<void(const GpuRank&)>;

// Nodes have labels of one digit.
void as_gpu_rank(const ucc_oob_coll_t& oob, const std::string& nodes, const Settings& extra,
                 const Body& body) {
  Settings settings{{"TL_MLX5_TUNE", "alltoall:inf"}, {"TL_MLX5_SELF_TEST_TIMEOUT", "120"}};
  settings.insert(settings.end(), extra.begin(), extra.end());
  enter_node(nodes[std::size_t{2} * oob.oob_ep] - '0');
  register_peer_memory_component();
  with_device(oob, nodes, settings, [&](const DeviceRank& self) {
    PeerMemory memory(self.device);
    const StreamRank direct{self.member, memory, self.engine};
    body({self, direct, memory});
  });
}

void on_four_gpus(nic_model::Model& model, const std::string& nodes, const Settings& settings,
                  const Body& body) {
  on_bare_processes(4, [&](const ucc_oob_coll_t& oob) { as_gpu_rank(oob, nodes, settings, body); });
  model.stop();
  EXPECT_EQ(model.report().violations, 0U) << model.report().first_violation.data();
  EXPECT_EQ(model.report().leaked_objects, 0U);
}

void with_peer_memory(const Settings& settings, const Body& body) {
  nic_model::Model model;
  load_peer_memory_driver();
  on_four_gpus(model, "0,0,1,1", settings, body);
}

Case alltoall_of(std::size_t count, std::uint64_t seed = 0) {
  return {.op = Op::alltoall, .size = 4, .count = count, .seed = seed};
}

// Makes 6 requests in place and 6 that are not, and runs each twice.
void post_in_every_way(const StreamRank& self, std::string_view short_choice = "mlx5/transpose") {
  const Post mixed = self.member.rank() % 3 == 0 ? Post::on_stream : Post::plain;
  for (const Post how : {Post::on_stream, Post::plain, mixed}) {
    for (const InPlace in_place : {InPlace::none, InPlace::all}) {
      Case test{.op = Op::alltoall, .size = 4, .count = 4, .in_place = in_place, .runs = 2};
      run_on_device(self, test, how, short_choice, declared);
      test.count = 1000;
      run_on_device(self, test, how, "mlx5/key_to_key", declared);
    }
  }
}
constexpr unsigned buffers_in_every_way = 6 + 6 * 2;

TEST_F(Mlx5Gpu, TheNicUsesTheCallersBuffersHoweverTheyArePosted) {
  with_peer_memory({}, [](const GpuRank& self) {
    post_in_every_way(self.direct);
    EXPECT_EQ(self.memory.registrations, buffers_in_every_way);
    run_on_device(self.direct, alltoall_of(0), Post::on_stream, {}, declared);
  });
}

TEST_F(Mlx5Gpu, RulesForGpuMemoryChooseTheAlgorithm) {
  with_peer_memory({{"TL_MLX5_TUNE", "alltoall:cuda:@key_to_key:inf"}}, [](const GpuRank& self) {
    run_on_device(self.direct, alltoall_of(4), Post::on_stream, "mlx5/key_to_key", declared);
    run_on_device(self.staged, alltoall_of(4), Post::on_stream, "mlx5/key_to_key", declared);
  });
}

TEST_F(Mlx5Gpu, EachOfANodesNicsServesItsOwnGpus) {
  nic_model::Model model({.device_count = 2});
  load_peer_memory_driver();
  on_four_gpus(model, "0,0,1,1", {{"TL_MLX5_ALL_NICS_SIZE", "1k"}}, [&](const GpuRank& self) {
    const std::uint64_t before = model.report().messages[1];
    post_in_every_way(self.direct);
    EXPECT_EQ(self.memory.registrations, buffers_in_every_way);
    EXPECT_GE(model.report().messages[1], before + 12);
  });
}

TEST_F(Mlx5Gpu, BuffersAreStagedWithoutGpuDirectOrConsecutiveRanks) {
  for (const bool has_dma_buf : {false, true}) {
    nic_model::Model model;
    on_four_gpus(model, has_dma_buf ? "0,1,0,1" : "0,0,1,1", {{"TL_MLX5_LOG_LEVEL", "info"}},
                 [&](const GpuRank& self) {
                   self.memory.has_dma_buf = has_dma_buf;
                   EXPECT_THAT(log_of([&] { post_in_every_way(self.direct); }),
                               HasSubstr(has_dma_buf ? "not consecutive" : "has no dma-buf"));
                   EXPECT_EQ(self.memory.registrations, 0);
                 });
  }
}

TEST_F(Mlx5Gpu, DmaBufServesOnlyWhereNvidiaPeermemIsAbsent) {
  for (const bool has_module : {false, true}) {
    nic_model::Model model;
    if (has_module) {
      load_peer_memory_driver();
    }
    on_four_gpus(model, "0,0,1,1", {}, [](const GpuRank& self) {
      post_in_every_way(self.direct);
      EXPECT_EQ(self.memory.registrations, buffers_in_every_way);
    });
    EXPECT_EQ(model.report().nodes[0].dma_bufs, has_module ? 0 : 2 * buffers_in_every_way);
  }
}

// The registrations and UMRs that the model counts on this rank's node for one call.
std::pair<int, int> cost_of_call(const nic_model::Model& model, const GpuRank& self) {
  const nic_model::Counts& counts = model.report().nodes[self.rank() / 2];
  self.staged.oob_barrier();
  const nic_model::Counts before = counts;
  self.staged.oob_barrier();
  run_on_device(self.direct, alltoall_of(1000), Post::on_stream, "mlx5", declared);
  self.staged.oob_barrier();
  return {counts.registrations - before.registrations, counts.umrs - before.umrs};
}

TEST_F(Mlx5Gpu, ARegistrationServesItsAllocationAndNoLaterOneAtThatAddress) {
  for (const bool has_module : {false, true}) {
    nic_model::Model model;
    if (has_module) {
      load_peer_memory_driver();
    }
    on_four_gpus(model, "0,0,1,1", {{"TL_MLX5_SLOTS", "1"}}, [&](const GpuRank& self) {
      cost_of_call(model, self);
      self.memory.rewind();
      EXPECT_EQ(cost_of_call(model, self), std::pair(0, 0));
      self.memory.free_all();
      EXPECT_EQ(cost_of_call(model, self), std::pair(4, 2));
      self.memory.rewind();
      EXPECT_EQ(cost_of_call(model, self), std::pair(0, 0));

      self.memory.free_all();
      self.memory.has_ids = false;
      for (int call = 0; call < 2; ++call, self.memory.rewind()) {
        EXPECT_EQ(cost_of_call(model, self), std::pair(4, 2)) << "from a memory pool";
      }
    });
  }
}

TEST_F(Mlx5Gpu, CachedRegistrationsAreBoundedAndLetGoOfFreedMemory) {
  nic_model::Model model;
  on_four_gpus(model, "0,0,1,1", {}, [&](const GpuRank& self) {
    constexpr unsigned cache_size = 32;
    const volatile std::uint64_t& live = model.report().live_dma_bufs;
    for (unsigned call = 0; call < cache_size; ++call) {
      run_on_device(self.direct, alltoall_of(4), Post::plain, "mlx5", declared);
    }
    self.staged.oob_barrier();
    EXPECT_EQ(live, 4 * (cache_size + 2));  // The last call's two were in use.
    self.staged.oob_barrier();

    // The program makes no further call.
    self.memory.free_all();
    for (const double end = now() + deadline_seconds(60); live != 0 && now() < end;) {
      usleep(1000);
    }
    EXPECT_EQ(live, 0);
    self.staged.oob_barrier();

    run_on_device(self.direct, alltoall_of(4), Post::plain, "mlx5", declared);
    self.memory.free_all();
    EXPECT_EQ(stretto_mem_trim(self.direct.member.context()), UCC_OK);
    self.staged.oob_barrier();
    EXPECT_EQ(live, 0);
  });
}

// First a leader is the one, and then another rank.
TEST_F(Mlx5Gpu, ARankWhoseBuffersCannotBeRegisteredStagesThemAlone) {
  with_peer_memory({}, [](const GpuRank& self) {
    for (const Rank odd_one : {0, 3}) {
      const unsigned before = self.memory.registrations;
      const bool stages = self.rank() == odd_one;
      post_in_every_way(stages ? self.staged : self.direct);
      EXPECT_EQ(self.memory.registrations - before, stages ? 0 : buffers_in_every_way);
    }
  });
}

TEST_F(Mlx5Gpu, TheNicReadsFromEachGpuThatItHasWrittenTo) {
  nic_model::Model model;
  load_peer_memory_driver();
  on_four_gpus(model, "0,0,1,1", {}, [&](const GpuRank& self) {
    const nic_model::Counts& counts = model.report().nodes[self.rank() / 2];
    const auto wqes_of = [&](const StreamRank& rank) {
      const std::uint64_t before = counts.wqes - counts.umrs;
      self.staged.oob_barrier();
      run_on_device(rank, alltoall_of(4), Post::on_stream, "mlx5/transpose", declared);
      self.staged.oob_barrier();
      return counts.wqes - counts.umrs - before;
    };
    wqes_of(self.staged);  // Set-up may still have been counting.
    const std::uint64_t staged = wqes_of(self.staged);
    EXPECT_EQ(wqes_of(self.direct), staged + 2);
    EXPECT_EQ(wqes_of(self.rank() % 2 == 0 ? self.staged : self.direct), staged + 1);
  });
}

// Rank 1's stream fills its buffers only after all ranks have posted everything, with host calls in
// between. No rank makes progress until its stream has read the results.
TEST_F(Mlx5Gpu, TheNicWaitsForTheStreamAndTheStreamForTheNic) {
  with_peer_memory({}, [](const GpuRank& self) {
    std::list<CheckedDeviceCall> calls;
    std::list<CheckedCall> host_calls;
    for (std::uint64_t seed = 0; seed < 10; ++seed) {
      calls.emplace_back(self.direct, alltoall_of(seed % 2 == 0 ? 4 : 1000, seed), self.rank(),
                         declared);
      host_calls.emplace_back(alltoall_of(8, seed + 10), self.rank())
          .init(self.direct.member.team());
    }
    std::atomic<bool> may_go = self.rank() != 1;
    self.staged.device.enqueue([&] { may_go.wait(false); });
    for (auto host_call = host_calls.begin(); CheckedDeviceCall & call : calls) {
      call.start(Post::on_stream);
      EXPECT_EQ(host_call++->post(), UCC_OK);
    }
    self.staged.oob_barrier();
    may_go = true;
    may_go.notify_one();
    for (CheckedDeviceCall& call : calls) {
      call.finish(Post::on_stream);
    }
    for (CheckedCall& host_call : host_calls) {
      self.direct.member.wait(host_call.request());
      host_call.verify();
    }
    EXPECT_EQ(self.memory.registrations, 2 * calls.size());
  });
}

TEST_F(Mlx5Gpu, ACaptureIsRefusedBeforeAnythingIsQueued) {
  with_peer_memory({}, [](const GpuRank& self) {
    CheckedDeviceCall call(self.direct, alltoall_of(4), self.rank(), declared);
    self.staged.device.begin_capture();
    EXPECT_THAT(log_of([&] {
                  EXPECT_EQ(self.direct.post_on_stream(call.request()), UCC_ERR_NOT_SUPPORTED);
                }),
                HasSubstr("a graph cannot replay"));
    EXPECT_EQ(self.staged.device.end_capture(), 0);
    call.start(Post::on_stream);
    call.finish(Post::on_stream);
    EXPECT_EQ(self.memory.registrations, 2);
  });
}

Case timing_out(Rank size) {
  return {.op = Op::alltoall, .size = size, .count = 4, .timeout_seconds = 0.3};
}

TEST_F(Mlx5Gpu, ATimeoutReleasesTheStreamOfAProgramThatHandlesFailures) {
  with_peer_memory({outliving, {"LOG_LEVEL", "fatal"}}, [](const GpuRank& self) {
    CheckedDeviceCall call(self.direct, timing_out(4), self.rank(), declared);
    self.staged.oob_barrier();
    if (self.rank() == 1) {
      call.start(Post::on_stream);
      self.direct.memory.synchronize();
      EXPECT_EQ(self.direct.member.wait(call.request()), UCC_ERR_TIMED_OUT);
      // This rank has given up the protection domain, so it must register nothing more.
      EXPECT_ANY_THROW(run_on_device(self.direct, alltoall_of(4), Post::plain, {}, declared));
    }
    EXPECT_EQ(self.memory.registrations, 2);
    self.staged.oob_barrier();
  });
}

TEST_F(Mlx5Gpu, AFailureEndsTheProcessBeforeLaterWorkRuns) {
  const nic_model::Model model;
  load_peer_memory_driver();
  expect_rank_0_to_be_ended(
      2, "waiting for rank 1 (", [](const ucc_oob_coll_t& oob, std::atomic<bool>& has_run) {
        as_gpu_rank(oob, "0,1", {}, [&](const GpuRank& self) {
          CheckedDeviceCall call(self.direct, timing_out(2), self.rank(), declared);
          if (self.rank() == 1) {
            stay_until_rank_0_ends();
          }
          require(self.memory.registrations == 2, "the call is staged");
          call.start(Post::on_stream);
          self.staged.device.enqueue([&] { has_run = true; });
          self.direct.memory.synchronize();
        });
      });
}

}  // namespace
}  // namespace stretto::test

// Alltoalls through the public interface, on model NICs.
#include <dlfcn.h>
#include <stretto/memory.h>
#include <sys/mman.h>

#include <algorithm>
#include <deque>
#include <numeric>

#include "algorithms/harness/forcing.h"
#include "base/types.h"
#include "cluster.h"

namespace stretto::test {
namespace {

using Mlx5Alltoall = ClusterTest;
using nic_model::Counts;

// What one alltoall costs `node` by docs/internals/mlx5.md, without UMRs. Blocks are as large as
// the nodes' common divisor, except that the tests ask for 128 bytes where only 8 x 8 of them fit.
Counts by_formula(const Ranks& sizes, unsigned node, std::size_t message) {
  const unsigned divisor =
      std::reduce(sizes.begin(), sizes.end(), 0U, std::gcd<unsigned, unsigned>);
  const unsigned side = message == 128 ? std::min(divisor, 8U) : divisor;
  const bool transposes = message <= 128 && side >= 2;
  const bool one_write = divisor == std::ranges::max(sizes) && divisor * message < 65536;
  Counts counts{.wqes = 1, .waits = 1};
  for (unsigned peer = 0; peer < sizes.size(); ++peer) {
    const std::uint64_t pairs = std::uint64_t{sizes[node]} * sizes[peer];
    const std::uint64_t blocks = transposes ? pairs / side / side : 0;
    std::uint64_t writes = one_write ? 1 : message < 65536 ? sizes[node] : pairs;
    if (transposes) {
      const std::uint64_t per_write = std::min<std::uint64_t>(32, 16 * kib / side / side / message);
      writes = peer == node ? 0 : divide_up(blocks, per_write);
    }
    counts.transposes += blocks;
    counts.messages += peer == node ? 0 : writes + 2;
    counts.wqes += blocks + writes + (peer == node ? 0 : 2);
  }
  return counts;
}

void check_against_formula(const Subteam& team, const Ranks& sizes, std::size_t message) {
  SCOPED_TRACE(testing::Message() << testing::PrintToString(sizes) << " with " << message);
  const Counts expected = by_formula(sizes, team.self.node, message);
  const Counts counts = counted(team, [&] {
    EXPECT_EQ(check_alltoall(team, message, {.misalignment = message % 7}),
              expected.transposes != 0 ? transposed : direct);
  });
  EXPECT_EQ(counts.wqes - counts.umrs, expected.wqes);
  EXPECT_EQ(counts.messages, expected.messages);
  EXPECT_EQ(counts.transposes, expected.transposes);
  EXPECT_EQ(counts.waits, expected.waits);
  EXPECT_EQ(counts.umrs, 2U);
}

// Runs `body` on a team of the first `sizes[n]` ranks of each node n, of a cluster of equal nodes,
// under a new seed.
void on_shape(ClusterRank& self, unsigned node_size, const Ranks& sizes,
              const std::function<void(const Subteam&)>& body) {
  Ranks members;
  for (unsigned node = 0; node < sizes.size(); ++node) {
    for (unsigned local = 0; local < sizes[node]; ++local) {
      members.push_back(node * node_size + local);
    }
  }
  self.set_model([](nic_model::Options& options) { ++options.seed; });
  SCOPED_TRACE(testing::Message() << "seed " << self.model.options().seed);
  if (std::ranges::count(members, self.rank()) != 0) {
    body(Subteam(self, members));
  }
  self.oob_barrier();
}

// Even runs use RC and odd ones DC. The other options alternate too.
Cluster varied(const Ranks& sizes, unsigned run) {
  Cluster cluster{sizes,
                  {{"TL_MLX5_DC_THRESHOLD", run % 2 == 0 ? "inf" : "2"},
                   {"TL_MLX5_NUM_DCI_QPS", "2"},
                   {"TL_MLX5_INLINE_UMR", run / 2 % 2 == run % 2 ? "y" : "n"}}};
  cluster.model.set_all({.big_endian_atomics = run % 3 == 1, .roce = run / 4 % 2 != run % 2});
  return cluster;
}

TEST_F(Mlx5Alltoall, EveryShapeIsRightAndCostsWhatTheFormulasSay) {
  for (unsigned run = 0; run < 2 * seed_count(); ++run) {
    const nic_model::Report report = on_cluster(varied({8, 8, 8, 8}, run), [](ClusterRank& self) {
      std::vector<Ranks> shapes{{4, 6}, {3, 2}, {8, 4, 2}};
      for (const unsigned size : {1, 2, 3, 4, 8}) {
        shapes.insert(shapes.end(), {Ranks(2, size), Ranks(3, size), Ranks(4, size)});
      }
      for (const Ranks& sizes : shapes) {
        on_shape(self, 8, sizes, [&](const Subteam& team) {
          for (const std::size_t message : {1, 13, 128, 129}) {
            check_against_formula(team, sizes, message);
          }
        });
      }
    });
    EXPECT_EQ(report.nodes[0].dc_messages, run % 2 == 0 ? 0 : report.nodes[0].messages);
  }
}

TEST_F(Mlx5Alltoall, EverySizeUpTo128AndBothSidesOfTheStrideLimit) {
  for (unsigned run = 0; run < 2 * seed_count(); ++run) {
    on_cluster(varied({6, 6}, run), [](ClusterRank& self) {
      for (const Ranks& sizes : {Ranks{4, 4}, Ranks{4, 6}}) {
        on_shape(self, 6, sizes, [&](const Subteam& team) {
          for (std::size_t message = 1; message <= 128; ++message) {
            EXPECT_EQ(check_alltoall(team, message), transposed);
          }
          for (const std::size_t message : {16383, 16384, 65535, 65536}) {
            check_against_formula(team, sizes, message);
          }
        });
      }
    });
  }
}

TEST_F(Mlx5Alltoall, OblongBlocksShareOneSmallChunk) {
  Cluster cluster{{4, 4, 4}, {{"TL_MLX5_DM_BUF_SIZE", "1k"}, {"TL_MLX5_DM_BUF_NUM", "1"}}};
  on_cluster(cluster, [](ClusterRank& self) {
    const Subteam team(self);
    Alltoall call(team, 128, {.persistent = true});  // Two blocks of 4 x 2, each a chunkful.
    const Counts counts = counted(team, [&] {
      for (int post = 0; post < 20; ++post) {
        call.check();
      }
    });
    EXPECT_EQ(counts.transposes, 20U * 3 * 2);
    EXPECT_EQ(counts.messages, 20U * 2 * (2 + 2));
  });
}

// More WQEs for one peer than its queue holds, more ranks than an inline table holds, and more
// blocks than a chunk holds.
TEST_F(Mlx5Alltoall, ManyRanksOnANode) {
  const unsigned prime = 67;
  const unsigned even = seed_count() > 1 ? 32 : 16;
  on_cluster({{prime, even}}, [&](ClusterRank& self) {
    on_shape(self, prime, {prime, 5}, [&](const Subteam& team) {
      check_against_formula(team, {prime, 5}, 8);
      check_against_formula(team, {prime, 5}, 65536);
    });
    on_shape(self, prime, {even, even}, [&](const Subteam& team) {
      check_against_formula(team, {even, even}, 8);
      check_against_formula(team, {even, even}, 128);
    });
  });
}

// Up to 64 nodes, each has a bit of the arrival counter. Beyond, each adds one.
TEST_F(Mlx5Alltoall, ManyNodes) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "ThreadSanitizer leaves the model too few addresses to map 65 devices";
#endif
  on_cluster(varied(Ranks(65, 1), 1), [](ClusterRank& self) {
    for (const unsigned nodes : {64, 65}) {
      on_shape(self, 1, Ranks(nodes, 1), [&](const Subteam& team) {
        for (std::size_t message = 1; message <= 6; ++message) {
          check_against_formula(team, Ranks(nodes, 1), message);
        }
      });
    }
  });
}

TEST_F(Mlx5Alltoall, InPlaceEmptyAndInterleaved) {
  on_cluster({{2, 2, 2}}, [](ClusterRank& self) {
    for (const Ranks& members : {Ranks{0, 1, 2, 3, 4, 5}, {0, 2, 4, 1, 3, 5}, {5, 0, 3, 4, 1}}) {
      if (std::ranges::count(members, self.rank()) == 0) {
        continue;
      }
      const Subteam team(self, members);
      for (const std::size_t message : {0, 5, 128, 4000}) {
        for (const bool in_place : {false, true, self.rank() % 2 == 0}) {
          EXPECT_TRUE(check_alltoall(team, message, {.in_place = in_place}).starts_with("mlx5"));
        }
      }
    }
  });
}

TEST_F(Mlx5Alltoall, MoreInFlightThanSlotsWhileCountersWrap) {
  for (const char* start : {"4294967293", "18446744073709551610"}) {
    Cluster cluster{{2, 2, 2}, {{"COUNTER_START", start}, {"TL_MLX5_SLOTS", "3"}}};
    cluster.model.nodes[1].big_endian_atomics = true;
    cluster.model.nodes[2].wait_on_data = false;
    on_cluster(cluster, [](ClusterRank& self) {
      const Subteam team(self);
      std::deque<Alltoall> calls;
      for (std::size_t message = 1; message < 3000; message *= 3) {
        calls.emplace_back(team, message,
                           Variant{.in_place = message % 2 == 0, .persistent = true});
        EXPECT_TRUE(calls.back().choice().starts_with("mlx5"));
      }
      for (int round = 0; round < 4; ++round) {
        std::ranges::for_each(calls, &Alltoall::post);
        for (auto call = calls.rbegin(); call != calls.rend(); ++call) {
          EXPECT_EQ(call->wait(), UCC_OK);
          EXPECT_TRUE(call->is_right());
        }
      }
    });
  }
}

TEST_F(Mlx5Alltoall, RegistrationsAreKeptUntilTheirPagesGo) {
  if (std::getenv("UCX_MEM_EVENTS") != nullptr) {
    GTEST_SKIP() << "needs UCX's memory events, and UCX_MEM_EVENTS is set";
  }
  const bool sanitized = dlsym(RTLD_DEFAULT, "__sanitizer_get_allocated_size") != nullptr;
  on_cluster({{2, 2}, {{"TL_MLX5_SLOTS", "1"}}}, [&](ClusterRank& self) {
    const Subteam team(self);
    const std::size_t bytes = Alltoall::storage_bytes(4, 1000);
    const auto map = [&](void* hint) {
      return static_cast<std::uint8_t*>(
          mmap(hint, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    };
    std::uint8_t* pages = map(nullptr);
    const auto cost = [&](std::size_t message, std::size_t offset) {
      const Counts counts =
          counted(team, [&] { check_alltoall(team, message, {.storage = pages + offset}); });
      return std::pair<int, int>(counts.registrations, counts.umrs);
    };
    EXPECT_EQ(cost(1000, 0), std::pair(4, 2));
    EXPECT_EQ(cost(1000, 0), std::pair(0, 0));
    EXPECT_EQ(cost(100, 333), std::pair(0, 2)) << "inside a larger registration";
    EXPECT_EQ(cost(1000, 0), std::pair(0, 2));
    munmap(pages, bytes);
    ASSERT_EQ(map(pages), pages);
    EXPECT_EQ(cost(1000, 0), std::pair(4, 2)) << "new pages at the same address";

    for (int unmapping = 0; unmapping < 1100; ++unmapping) {
      munmap(map(nullptr), bytes);
    }
    EXPECT_EQ(cost(1000, 0), std::pair(4, 2)) << "more was unmapped than the log holds";

    // Only a block that comes back at the same address could meet a stale registration.
    const auto check_reuse = [&](const char* allocator, auto allocate, auto release) {
      SCOPED_TRACE(allocator);
      pages = allocate();
      const auto address = reinterpret_cast<std::uintptr_t>(pages);
      const std::size_t offset = 64 * kib;  // Clear of a first page that is shared, and so stays.
      EXPECT_EQ(cost(1000, offset), std::pair(4, 2));
      EXPECT_EQ(cost(1000, offset), std::pair(0, 0));
      release();
      pages = allocate();
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(pages), address);
      EXPECT_EQ(cost(1000, offset), std::pair(4, 2)) << "freed and allocated again";
      release();
    };
    if (!sanitized) {  // Above 32 MiB, glibc maps each block by itself.
      check_reuse(
          "malloc", [] { return static_cast<std::uint8_t*>(std::malloc(64 * mib)); },
          [&] { std::free(pages); });
    }
    check_reuse(
        "stretto_mem_alloc",
        [&] {
          void* block = nullptr;
          EXPECT_EQ(stretto_mem_alloc(self.context(), 2 * mib, UCC_MEMORY_TYPE_HOST, &block),
                    UCC_OK);
          return static_cast<std::uint8_t*>(block);
        },
        [&] { EXPECT_EQ(stretto_mem_free(self.context(), pages), UCC_OK); });
  });
  if (sanitized) {
    GTEST_SKIP() << "all ran but the malloc case, which needs glibc's allocator";
  }
}

TEST_F(Mlx5Alltoall, OnlySoManyRegistrationsAreKept) {
  on_cluster({{1, 1}, {{"TL_MLX5_RCACHE_SIZE", "4"}}}, [](ClusterRank& self) {
    const Subteam team(self);
    self.oob_barrier();
    const std::uint64_t objects = self.model.report().live_objects;
    self.oob_barrier();
    const std::size_t pitch = Alltoall::storage_bytes(2, 8);
    std::vector<std::uint8_t> storage(20 * pitch);
    for (std::size_t offset = 0; offset < storage.size(); offset += pitch) {
      check_alltoall(team, 8, {.storage = &storage[offset]});
    }
    self.oob_barrier();
    // On each of two ranks, those that are kept and the two of the last call.
    EXPECT_LE(self.model.report().live_objects - objects, 2U * (4 + 2));
    self.oob_barrier();
  });
}

TEST_F(Mlx5Alltoall, WithoutMemoryEventsOnlyPersistentRequestsStayRegistered) {
  on_cluster({.node_sizes = {2, 2}, .memory_events = false}, [](ClusterRank& self) {
    const Subteam team(self);
    std::vector<std::uint8_t> storage(Alltoall::storage_bytes(4, 8));
    Alltoall persistent(team, 8, {.persistent = true});
    for (const unsigned expected : {4, 0}) {
      const auto once = [&] { check_alltoall(team, 8, {.storage = storage.data()}); };
      EXPECT_EQ(counted(team, once).registrations, 4U);
      EXPECT_EQ(counted(team, [&] { persistent.check(); }).registrations, expected);
    }
  });
}

TEST_F(Mlx5Alltoall, AMappedRangeIsRegisteredOnceUntilItIsUnmapped) {
  on_cluster({.node_sizes = {2, 2}, .memory_events = false}, [](ClusterRank& self) {
    const Subteam team(self);
    const std::size_t pitch = Alltoall::storage_bytes(4, 8);
    std::vector<std::uint8_t> storage(2 * pitch);
    const auto registrations = [&](std::size_t offset) {
      return counted(team, [&] { check_alltoall(team, 8, {.storage = &storage[offset]}); })
          .registrations;
    };
    const auto live_objects = [&] {
      self.oob_barrier();
      const std::uint64_t objects = self.model.report().live_objects;
      self.oob_barrier();
      return objects;
    };
    EXPECT_EQ(registrations(0), 4U);
    const std::uint64_t objects = live_objects();

    ucc_mem_map_t segment{storage.data(), storage.size()};
    const ucc_mem_map_params_t params{&segment, 1};
    std::size_t handle_bytes = 0;
    void* handle = nullptr;
    ASSERT_EQ(ucc_mem_map(self.context(), UCC_MEM_MAP_MODE_EXPORT, &params, &handle_bytes, &handle),
              UCC_OK);
    EXPECT_EQ(registrations(0), 2U);
    EXPECT_EQ(registrations(pitch), 0U);
    EXPECT_EQ(live_objects(), objects + 4);
    ASSERT_EQ(ucc_mem_unmap(&handle), UCC_OK);
    EXPECT_EQ(live_objects(), objects);
    EXPECT_EQ(registrations(0), 4U);
  });
}

TEST_F(Mlx5Alltoall, UsesWhatEveryNodeHas) {
  struct Case {
    nic_model::Features last_node;
    const char* choice;
    unsigned waits;
    unsigned writes_from_device_memory;
  };
  for (const Case& test : {
           Case{{.transpose = false}, direct, 1, 0},
           Case{{.wait_on_data = false}, transposed, 0, 1},
           Case{{.device_memory_bytes = 0}, transposed, 0, 0},
           Case{{.device_memory_bytes = 16 * kib}, transposed, 1, 0},  // The counters come first.
           Case{{.device_memory_bytes = 17 * kib}, transposed, 1, 1},
       }) {
    Cluster cluster{{2, 2}};
    cluster.model.nodes[1] = test.last_node;
    on_cluster(cluster, [&](ClusterRank& self) {
      const Subteam team(self);
      const Counts counts = counted(team, [&] { EXPECT_EQ(check_alltoall(team, 8), test.choice); });
      if (self.node == 1) {
        EXPECT_EQ(counts.waits, test.waits);
        EXPECT_EQ(counts.writes_from_device_memory, test.writes_from_device_memory);
      }
    });
  }
}

TEST_F(Mlx5Alltoall, ATransposeUnitThatIsTurnedOffIsNotEvenTested) {
  const nic_model::Report report =
      on_cluster({{2, 2}, {{"TL_MLX5_TRANSPOSE", "n"}}},
                 [](ClusterRank& self) { EXPECT_EQ(check_alltoall(Subteam(self), 8), direct); });
  EXPECT_EQ(report.nodes[0].transposes + report.nodes[1].transposes, 0U);
}

TEST_F(Mlx5Alltoall, DeclinesLongMessagesAndObeysItsTuning) {
  const Cluster cluster{{2, 2},
                        {{"TL_MLX5_MAX_SIZE", "1k"}, {"TL_MLX5_TUNE", "alltoall:@key_to_key:inf"}}};
  on_cluster(cluster, [](ClusterRank& self) {
    const Subteam team(self);
    EXPECT_EQ(check_alltoall(team, 8), direct);
    EXPECT_EQ(check_alltoall(team, 1024), direct);
    EXPECT_TRUE(check_alltoall(team, 1025).starts_with("ucp"));
  });
}

}  // namespace
}  // namespace stretto::test

// The transport's WQEs against rdma-core's, and the model's checks against bad WQEs.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <thread>

#include "cluster.h"
#include "components/tl/mlx5/memory.h"
#include "components/tl/mlx5/queues.h"

namespace stretto::mlx5 {
namespace {

using Kind = SendQueue::Kind;
using Raw = std::vector<std::byte>;

Settings default_settings() {
  const std::vector declared = Settings::declared();
  return Settings(Config(declared));
}

// One process with a NIC, a loopback queue and registered memory.
struct Bench {
  Place at(std::size_t offset) const { return memory.place() + offset; }

  // Waits for a signalled WQE, and returns the status of its completion.
  ibv_wc_status wait(Receipt receipt) {
    while (!receipt.done()) {
      if (const std::optional fault = completions.poll()) {
        return fault->status;
      }
      std::this_thread::yield();
    }
    return IBV_WC_SUCCESS;
  }
  Receipt start(Wqe wqe, SendQueue& on) {
    const Receipt receipt = on.post(wqe.signalled());
    on.ring();
    return receipt;
  }
  ibv_wc_status run(const Wqe& wqe) { return wait(start(wqe, queue)); }

  Settings settings = default_settings();
  Device device = Device::open(settings, 0);
  HostMemory memory{device.domain, 64 * kib, write_access | atomic_access};
  CompletionQueue completions{device, 3};
  SendQueue queue{device, completions, settings, Kind::loopback, device.port.mtu};
};

nic_model::Report on_bench(const std::function<void(Bench&)>& body) {
  nic_model::Model model;
  test::on_bare_processes(1, [&](const ucc_oob_coll_t& /*oob*/) {
    setenv("MLX5_DEBUG_FILE", "/dev/null", 1);  // libmlx5 dumps each error completion.
    Bench bench;
    body(bench);
  });
  model.stop();
  return model.report();
}

// What `build` makes libmlx5 put first in the ring of a new queue. It is never rung.
void expect_same(Bench& bench, Kind kind, Wqe ours,
                 const std::function<void(ibv_qp_ex*, mlx5dv_qp_ex*)>& build) {
  CompletionQueue completions(bench.device, 1);
  const SendQueue queue(bench.device, completions, bench.settings, kind, bench.device.port.mtu);
  mlx5dv_qp layout{};
  mlx5dv_obj object{.qp = {queue.get(), &layout}};
  ASSERT_EQ(mlx5dv_init_obj(&object, MLX5DV_OBJ_QP), 0);
  ibv_qp_ex* builder = ibv_qp_to_qp_ex(queue.get());
  ibv_wr_start(builder);
  builder->wr_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE;
  build(builder, mlx5dv_qp_ex_from_ibv_qp_ex(builder));
  ibv_wr_abort(builder);

  const auto* ring = static_cast<const std::byte*>(layout.sq.buf);
  const std::size_t bytes = 16 * std::to_integer<std::size_t>(ring[7]);
  const ConstBytes sealed = ours.signalled().seal(queue.number());
  EXPECT_EQ(Raw(sealed.begin(), sealed.end()), Raw(ring, ring + bytes));
}

using Mlx5Wqe = test::ModelTest;

TEST_F(Mlx5Wqe, WritesAndAtomicsAreThoseOfRdmaCore) {
  on_bench([](Bench& bench) {
    constexpr Place from{0x1122334455667788, 0xa1b2c3};
    constexpr Place to{0x99aabbccddeeff00, 0xd4e5f6};
    constexpr std::uint64_t word = 0x0102030405060708;
    constexpr std::uint32_t target = 0x123456;
    const DcAddress address(bench.device, bench.settings, bench.device.port, target, word);
    for (const Kind kind : {Kind::loopback, Kind::dc}) {
      const mlx5_wqe_av* dc = kind == Kind::dc ? address.segment() : nullptr;
      const auto set_address = [&](mlx5dv_qp_ex* special) {
        if (dc != nullptr) {
          mlx5dv_wr_set_dc_addr(special, address.handle(), target, word);
        }
      };
      expect_same(bench, kind, Wqe::write(dc, from, to, 70000), [&](auto* qp, auto* special) {
        ibv_wr_rdma_write(qp, to.key, to.address);
        set_address(special);
        ibv_wr_set_sge(qp, from.key, from.address, 70000);
      });
      expect_same(bench, kind, Wqe::write_word(dc, word, to), [&](auto* qp, auto* special) {
        std::uint64_t copy = word;
        ibv_wr_rdma_write(qp, to.key, to.address);
        set_address(special);
        ibv_wr_set_inline_data(qp, &copy, sizeof copy);
      });
      expect_same(bench, kind, Wqe::fetch_add(dc, to, word, from), [&](auto* qp, auto* special) {
        ibv_wr_atomic_fetch_add(qp, to.key, to.address, word);
        set_address(special);
        ibv_wr_set_sge(qp, from.key, from.address, 8);
      });
    }
  });
}

TEST_F(Mlx5Wqe, UmrsAreThoseOfRdmaCore) {
  on_bench([](Bench& bench) {
    mlx5dv_mkey_init_attr request{bench.device.domain.get(), MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT,
                                  24};
    const Owned<mlx5dv_mkey> key = own(mlx5dv_create_mkey(&request), "creating a key");
    for (const unsigned count : {1, 2, 3, 4, 7, 19}) {
      std::vector<Place> places;
      std::vector<mlx5dv_mr_interleaved> strided;
      std::vector<ibv_sge> listed;
      for (unsigned buffer = 0; buffer < count; ++buffer) {
        places.push_back({0x7f0000001001 + buffer * mib, 0x1100 + buffer});
        strided.push_back({places.back().address, 65535, 0, places.back().key});
        listed.push_back({places.back().address, 70000, places.back().key});
      }
      const bool writable = count % 2 == 0;
      const unsigned access = writable ? write_access : read_access;
      expect_same(bench, Kind::loopback, Wqe::umr(key->lkey, writable, {{65535, 9}, places}, {}),
                  [&](auto*, auto* special) {
                    mlx5dv_wr_mr_interleaved(special, key.get(), access, 9, count, strided.data());
                  });
      expect_same(bench, Kind::loopback, Wqe::umr(key->lkey, writable, {{70000, 1}, places}, {}),
                  [&](auto*, auto* special) {
                    mlx5dv_wr_mr_list(special, key.get(), access, count, listed.data());
                  });
    }
  });
}

TEST_F(Mlx5Wqe, AWaitEndsOnlyAtItsValueAndHoldsOnlyItsQueue) {
  const nic_model::Report report = on_bench([](Bench& bench) {
    SendQueue waits(bench.device, bench.completions, bench.settings, Kind::loopback, IBV_MTU_1024);
    for (const std::uint64_t goal : {1024ULL, 1025ULL, 0xffffffffULL, 1ULL << 32}) {
      bench.memory.store(0, goal - 2);
      const Receipt wait = bench.start(Wqe::wait_for(bench.at(0), goal), waits);
      for (const std::uint64_t miss : {goal - 2, goal + 2, goal ^ 1UL << 40, goal - 1}) {
        EXPECT_EQ(bench.run(Wqe::write_word(nullptr, miss, bench.at(0))), IBV_WC_SUCCESS);
        EXPECT_FALSE(wait.done()) << miss << " passed for " << goal;
      }
      EXPECT_EQ(bench.run(Wqe::fetch_add(nullptr, bench.at(0), 1, bench.at(8))), IBV_WC_SUCCESS);
      EXPECT_EQ(bench.wait(wait), IBV_WC_SUCCESS);
    }
  });
  EXPECT_EQ(report.violations, 0U) << report.first_violation.data();
}

TEST_F(Mlx5Wqe, AQueueOutlivesItsSixteenBitIndex) {
  constexpr std::uint64_t additions = 22000;  // With the UMRs, more than 65536 ring blocks.
  const nic_model::Report report = on_bench([](Bench& bench) {
    IndirectKey key(bench.device, 1, false, true);
    const std::array places{bench.at(64)};
    Wqe umr = key.lay_out({{8, 1}, places});
    Wqe addition = Wqe::fetch_add(nullptr, bench.at(0), 1, bench.at(8));
    for (std::uint64_t count = 0; count < additions; ++count) {
      while (!bench.queue.has_room(2)) {
        ASSERT_FALSE(bench.completions.poll().has_value());
        std::this_thread::yield();
      }
      for (Wqe wqe : {umr, addition}) {
        bench.queue.post(wqe);
      }
      bench.queue.ring();
    }
    while (bench.memory.load(0) != additions) {
      ASSERT_FALSE(bench.completions.poll().has_value());
      std::this_thread::yield();
    }
  });
  EXPECT_EQ(report.violations, 0U) << report.first_violation.data();
  EXPECT_EQ(report.nodes[0].wqes, 2 * additions);
}

struct Offence {
  const char* reason;  // Part of what the model must say.
  ibv_wc_status status;
  std::function<ibv_wc_status(Bench&)> commit;
};

ibv_wc_status run_with_byte(Bench& bench, Wqe wqe, std::size_t offset, int value) {
  const_cast<std::byte&>(wqe.seal(0)[offset]) = static_cast<std::byte>(value);
  return bench.run(wqe);
}

ibv_wc_status write_through(Bench& bench, KeyShape shape, bool writable, Place buffer) {
  IndirectKey key(bench.device, 1, writable, false);
  const std::array places{buffer};
  const ibv_wc_status laid_out = bench.run(key.lay_out({shape, places}));
  return laid_out != IBV_WC_SUCCESS ? laid_out
                                    : bench.run(Wqe::write(nullptr, bench.at(0), key.place(), 16));
}

std::vector<Offence> key_offences() {
  return {
      {"does not exist", IBV_WC_LOC_PROT_ERR,
       [](Bench& b) { return b.run(Wqe::write(nullptr, {0, 0x4200}, b.at(0), 8)); }},
      {"overrun", IBV_WC_REM_ACCESS_ERR,
       [](Bench& b) { return b.run(Wqe::write(nullptr, b.at(0), b.at(64 * kib - 7), 8)); }},
      {"another protection domain", IBV_WC_LOC_PROT_ERR,
       [](Bench& b) {
         const Device other = Device::open(b.settings, 0);
         const HostMemory foreign(other.domain, 8, read_access);
         return b.run(Wqe::write(nullptr, foreign.place(), b.at(0), 8));
       }},
      {"not been laid out", IBV_WC_LOC_PROT_ERR,
       [](Bench& b) {
         const IndirectKey key(b.device, 1, false, true);
         return b.run(Wqe::write(nullptr, key.place(), b.at(0), 8));
       }},
      {"lacks access", IBV_WC_REM_ACCESS_ERR,
       [](Bench& b) { return write_through(b, {8, 2}, false, b.at(64)); }},
      {"lacks access", IBV_WC_REM_ACCESS_ERR,
       [](Bench& b) {
         const HostMemory beneath(b.device.domain, 16, read_access);
         return write_through(b, {8, 2}, true, beneath.place());
       }},
      {"overrun", IBV_WC_REM_ACCESS_ERR,
       [](Bench& b) { return write_through(b, {8, 2}, true, b.at(64 * kib - 15)); }},
      {"declares", IBV_WC_MW_BIND_ERR,
       [](Bench& b) { return write_through(b, {65536 + 8, 2}, true, b.at(0)); }},
      {"no room", IBV_WC_MW_BIND_ERR,
       [](Bench& b) {
         IndirectKey key(b.device, 1, true, true);
         return b.run(key.lay_out({{8, 2}, std::vector(4, b.at(0))}));
       }},
      {"not aligned to 2048", IBV_WC_MW_BIND_ERR,
       [](Bench& b) {
         return b.run(Wqe::umr(0, true, {{8, 2}, std::vector(1, b.at(0))}, b.at(64)));
       }},
  };
}

std::vector<Offence> format_offences() {
  const auto transpose = [](const Bench& b, Rank side, std::size_t element, std::size_t to) {
    return Wqe::transpose(b.at(0), b.at(to), side, side, element);
  };
  return {
      {"is unknown", IBV_WC_LOC_QP_OP_ERR,
       [=](Bench& b) { return run_with_byte(b, transpose(b, 2, 8, 64), 0, 1); }},
      {"reserved", IBV_WC_LOC_QP_OP_ERR,
       [=](Bench& b) { return run_with_byte(b, transpose(b, 2, 8, 64), 20, 1); }},
      {"segments of", IBV_WC_LOC_LEN_ERR,
       [=](Bench& b) { return run_with_byte(b, transpose(b, 2, 8, 64), 51, 31); }},
      {"do not fit", IBV_WC_LOC_QP_OP_ERR,
       [=](Bench& b) { return b.run(transpose(b, 9, 65, 32 * kib)); }},
      {"overlaps", IBV_WC_LOC_QP_OP_ERR, [=](Bench& b) { return b.run(transpose(b, 2, 8, 31)); }},
      {"not aligned", IBV_WC_REM_INV_REQ_ERR,
       [](Bench& b) { return b.run(Wqe::fetch_add(nullptr, b.at(4), 1, b.at(16))); }},
      {"not aligned", IBV_WC_LOC_QP_OP_ERR,
       [](Bench& b) { return b.run(Wqe::wait_for(b.at(4), 0)); }},
      {"connected elsewhere", IBV_WC_RETRY_EXC_ERR,
       [](Bench& b) {
         SendQueue stray(b.device, b.completions, b.settings, Kind::rc, IBV_MTU_1024);
         stray.connect(b.device.port, b.queue.number());
         return b.wait(b.start(Wqe::write_word(nullptr, 1, b.at(0)), stray));
       }},
      {"wrong DC key", IBV_WC_RETRY_EXC_ERR,
       [](Bench& b) {
         SendQueue initiator(b.device, b.completions, b.settings, Kind::dc, IBV_MTU_1024);
         const DcTarget target(b.device, b.completions, b.settings, IBV_MTU_1024, 1);
         const DcAddress address(b.device, b.settings, b.device.port, target.number(), 2);
         return b.wait(b.start(Wqe::write_word(address.segment(), 1, b.at(0)), initiator));
       }},
      {"is stale", IBV_WC_LOC_PROT_ERR,
       [](Bench& b) {
         Mapping page(Descriptor::anonymous_file("page", 4096), 0, 4096);
         const Owned<ibv_mr> region = register_range(b.device.domain, page.bytes(), read_access);
         page = Mapping();
         const Place gone{reinterpret_cast<std::uintptr_t>(region->addr), region->lkey};
         return b.run(Wqe::write(nullptr, gone, b.at(0), 8));
       }},
  };
}

using NicModel = test::ModelTest;

TEST_F(NicModel, RefusesWhatANicWould) {
  for (const std::vector<Offence>& offences : {key_offences(), format_offences()}) {
    for (const Offence& offence : offences) {
      SCOPED_TRACE(offence.reason);
      const nic_model::Report report =
          on_bench([&](Bench& bench) { EXPECT_EQ(offence.commit(bench), offence.status); });
      const std::string_view said = report.first_violation.data();
      EXPECT_NE(said.find(offence.reason), said.npos) << said;
    }
  }
}

TEST_F(NicModel, FlushesWhatFollowsAnError) {
  on_bench([](Bench& bench) {
    Wqe unsignalled = Wqe::write(nullptr, {0, 0x4200}, bench.at(0), 8);
    bench.queue.post(unsignalled);
    const Receipt next = bench.start(Wqe::write_word(nullptr, 1, bench.at(0)), bench.queue);
    std::vector<ibv_wc_status> statuses;
    for (ibv_wc entry{}; statuses.size() < 2; std::this_thread::yield()) {
      if (ibv_poll_cq(bench.completions.get(), 1, &entry) == 1) {
        statuses.push_back(entry.status);
      }
    }
    EXPECT_EQ(statuses, std::vector({IBV_WC_LOC_PROT_ERR, IBV_WC_WR_FLUSH_ERR}));
    EXPECT_FALSE(next.done());
    EXPECT_EQ(bench.memory.load(0), 0U);
  });
}

TEST_F(NicModel, RefusesBadCommandsAndReportsLeaksAndStalls) {
  const nic_model::Report report = on_bench([](Bench& bench) {
    EXPECT_EQ(ibv_destroy_cq(bench.completions.get()), EBUSY);
    EXPECT_EQ(ibv_dealloc_pd(bench.device.domain.get()), EBUSY);
    const SendQueue fresh(bench.device, bench.completions, bench.settings, Kind::rc, IBV_MTU_1024);
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTS}) {
      ibv_qp_attr attributes{.qp_state = state, .port_num = 1};
      EXPECT_EQ(ibv_modify_qp(fresh.get(), &attributes, IBV_QP_STATE | IBV_QP_PORT), EINVAL);
    }
    EXPECT_EQ(DeviceMemory::allocate(bench.device, 128 * kib, 0)->load(64), 0xdbdbdbdbdbdbdbdb);
    const std::optional most = DeviceMemory::allocate(bench.device, 128 * kib - 63, 0);
    EXPECT_FALSE(DeviceMemory::allocate(bench.device, 8, 0).has_value());

    SendQueue waits(bench.device, bench.completions, bench.settings, Kind::loopback, IBV_MTU_1024);
    bench.start(Wqe::wait_for(bench.at(0), 1), waits);
    EXPECT_EQ(bench.run(Wqe::write_word(nullptr, 1, bench.at(8))), IBV_WC_SUCCESS);
    static ibv_mr* volatile leaked = nullptr;
    leaked = register_range(bench.device.domain, bench.memory.bytes(), read_access).release();
    EXPECT_NE(leaked, nullptr);
  });
  EXPECT_EQ(report.stalled_wqes, 1U);
  EXPECT_EQ(report.leaked_objects, 1U);
}

// Follows every message of `plan` through the keys, by the definition of a key.
void expect_every_message_arrives(const Plan& plan) {
  const Geometry& geometry = *plan.geometry;
  const auto locate = [&](Rank node, KeyShape key, std::uint64_t offset) {
    const std::uint64_t run = offset / key.run_bytes;
    const std::uint64_t inside = run / geometry.size(node) * key.run_bytes + offset % key.run_bytes;
    return std::pair<Rank, Rank>(geometry.first(node) + run % geometry.size(node),
                                 inside / plan.message);
  };
  std::vector<int> deliveries(std::size_t{geometry.ranks()} * geometry.ranks());
  for (Rank pair = 0; pair < geometry.nodes() * geometry.nodes(); ++pair) {
    const Rank from = pair / geometry.nodes();
    const Rank to = pair % geometry.nodes();
    const Pieces pieces(plan, from, to);
    const std::size_t messages = pieces.bytes() / plan.message;
    for (std::size_t index = 0; index < pieces.count() * messages; ++index) {
      const std::size_t piece = index / messages;
      const std::size_t read = index % messages;
      const std::size_t written =
          plan.transposes ? read % plan.columns * plan.rows + read / plan.columns : read;
      const auto [sender, addressee] =
          locate(from, plan.send_key(), pieces.send_offset(piece) + read * plan.message);
      const auto [receiver, credited] =
          locate(to, plan.receive_key(), pieces.receive_offset(piece) + written * plan.message);
      deliveries.at(sender * geometry.ranks() + receiver) +=
          addressee == receiver && credited == sender;
    }
  }
  EXPECT_EQ(std::ranges::count(deliveries, 1), std::ssize(deliveries));
}

constexpr TransposeLimits connectx7{128, 64, 64, 8192};

TEST(Mlx5Plan, DeliversEveryMessageOnce) {
  std::vector<std::vector<Rank>> shapes{{4, 6}, {12, 8, 4}, {1, 5}, {67, 67}, {112, 112}};
  for (Rank size = 1; size <= 36; ++size) {
    shapes.emplace_back(2 + size % 2, size);
  }
  for (const std::vector<Rank>& sizes : shapes) {
    const Geometry geometry(sizes);
    for (const std::size_t message : {1, 9, 33, 128, 5461, 5462, 65535, 65536}) {
      SCOPED_TRACE(testing::Message() << testing::PrintToString(sizes) << " with " << message);
      const Plan direct = Plan::key_to_key(geometry, message);
      expect_every_message_arrives(direct);
      for (const KeyShape key : {direct.send_key(), direct.receive_key()}) {
        EXPECT_TRUE(key.rounds == 1 || key.run_bytes < 65536);
      }
      if (const std::optional plan = Plan::transposing(geometry, message, connectx7)) {
        expect_every_message_arrives(*plan);
      }
    }
  }
}

// These are the blocks behind the table in docs/mlx5.md.
TEST(Mlx5Plan, TakesTheLargestBlockThatFits) {
  const Geometry geometry(std::vector<Rank>(23, 32));
  for (const auto& [message, rows, columns] :
       {std::array<Rank, 3>{8, 32, 32}, {16, 32, 16}, {32, 16, 16}, {64, 16, 8}, {128, 8, 8}}) {
    const std::optional plan = Plan::transposing(geometry, message, connectx7);
    ASSERT_TRUE(plan.has_value());
    EXPECT_EQ(std::pair(plan->rows, plan->columns), std::pair(rows, columns)) << message;
  }
  EXPECT_FALSE(Plan::transposing(geometry, 129, connectx7).has_value());
}

}  // namespace
}  // namespace stretto::mlx5

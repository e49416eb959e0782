// The transport's WQEs, against rdma-core's and on the model, and the arithmetic behind them.
#include <algorithm>

#include "loopback_nic.h"

namespace stretto::mlx5 {
namespace {

using Raw = std::vector<std::uint8_t>;

Raw raw(ConstBytes bytes) {
  const auto* first = reinterpret_cast<const std::uint8_t*>(bytes.data());
  return {first, first + bytes.size()};
}

// What `build` makes libmlx5 put first in the ring of a new queue. It is never rung.
void expect_same(LoopbackNic& nic, Kind kind, Wqe ours,
                 const std::function<void(ibv_qp_ex*, mlx5dv_qp_ex*)>& build) {
  CompletionQueue completions(nic.device, 1);
  const SendQueue queue(nic.device, completions, nic.settings, kind, nic.device.port.mtu);
  ibv_qp_ex* builder = ibv_qp_to_qp_ex(queue.get());
  ibv_wr_start(builder);
  builder->wr_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE;
  build(builder, mlx5dv_qp_ex_from_ibv_qp_ex(builder));
  ibv_wr_abort(builder);

  const std::byte* ring = ring_of(queue);
  const std::size_t bytes = 16 * std::to_integer<std::size_t>(ring[7]);
  EXPECT_EQ(raw(ours.signalled().seal(queue.number())), raw({ring, bytes}));
}

using Mlx5Wqe = test::ModelTest;

TEST_F(Mlx5Wqe, WritesAndAtomicsAreThoseOfRdmaCore) {
  on_loopback_nic([](LoopbackNic& nic) {
    constexpr KeyedAddress from{0x1122334455667788, 0xa1b2c3};
    constexpr KeyedAddress to{0x99aabbccddeeff00, 0xd4e5f6};
    constexpr std::uint64_t word = 0x0102030405060708;
    constexpr std::uint32_t target = 0x123456;
    const DcAddress address(nic.device, nic.settings, nic.device.port, target, word);
    for (const Kind kind : {Kind::loopback, Kind::dc}) {
      const mlx5_wqe_av* dc = kind == Kind::dc ? address.segment() : nullptr;
      const auto set_address = [&](mlx5dv_qp_ex* special) {
        if (dc != nullptr) {
          mlx5dv_wr_set_dc_addr(special, address.handle(), target, word);
        }
      };
      expect_same(nic, kind, Wqe::write(dc, from, to, 70000), [&](auto* qp, auto* special) {
        ibv_wr_rdma_write(qp, to.key, to.address);
        set_address(special);
        ibv_wr_set_sge(qp, from.key, from.address, 70000);
      });
      expect_same(nic, kind, Wqe::write_word(dc, word, to), [&](auto* qp, auto* special) {
        std::uint64_t copy = word;
        ibv_wr_rdma_write(qp, to.key, to.address);
        set_address(special);
        ibv_wr_set_inline_data(qp, &copy, sizeof copy);
      });
      expect_same(nic, kind, Wqe::fetch_add(dc, to, word, from), [&](auto* qp, auto* special) {
        ibv_wr_atomic_fetch_add(qp, to.key, to.address, word);
        set_address(special);
        ibv_wr_set_sge(qp, from.key, from.address, 8);
      });
    }
  });
}

TEST_F(Mlx5Wqe, UmrsAreThoseOfRdmaCore) {
  on_loopback_nic([](LoopbackNic& nic) {
    mlx5dv_mkey_init_attr request{nic.device.pd.get(), MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT, 24};
    const Owned<mlx5dv_mkey> key = own(mlx5dv_create_mkey(&request), "creating a key");
    for (const unsigned count : {1, 2, 3, 4, 7, 19}) {
      std::vector<KeyedAddress> keyed_addresses;
      std::vector<mlx5dv_mr_interleaved> strided;
      std::vector<ibv_sge> listed;
      for (unsigned buffer = 0; buffer < count; ++buffer) {
        keyed_addresses.push_back({0x7f0000001001 + buffer * mib, 0x1100 + buffer});
        strided.push_back({keyed_addresses.back().address, 65535, 0, keyed_addresses.back().key});
        listed.push_back({keyed_addresses.back().address, 70000, keyed_addresses.back().key});
      }
      const bool writable = count % 2 == 0;
      const unsigned access = writable ? write_access : read_access;
      expect_same(nic, Kind::loopback,
                  Wqe::umr(key->lkey, writable, {{65535, 9}, keyed_addresses}, {}),
                  [&](auto*, auto* special) {
                    mlx5dv_wr_mr_interleaved(special, key.get(), access, 9, count, strided.data());
                  });
      expect_same(nic, Kind::loopback,
                  Wqe::umr(key->lkey, writable, {{70000, 1}, keyed_addresses}, {}),
                  [&](auto*, auto* special) {
                    mlx5dv_wr_mr_list(special, key.get(), access, count, listed.data());
                  });
    }
  });
}

TEST_F(Mlx5Wqe, KeysGatherOnBothSidesOfTheInlineLimit) {
  const nic_model::Report report = on_loopback_nic([](LoopbackNic& nic) {
    constexpr std::size_t gathered = 32 * kib;
    for (std::size_t word = 0; word < gathered / 8; ++word) {
      nic.memory.store(8 * word, word);
    }
    for (const Rank buffers : {23, 24, 112, 1024}) {
      std::vector<KeyedAddress> keyed_addresses;
      for (Rank buffer = 0; buffer < buffers; ++buffer) {
        keyed_addresses.push_back(nic.at(std::size_t{32} * buffer));
      }
      IndirectKey key(nic.device, buffers, false, true);
      for (const std::uint32_t rounds : {1, 2}) {
        EXPECT_EQ(nic.run(key.configure({{8, rounds}, keyed_addresses})), IBV_WC_SUCCESS);
        const std::size_t words = std::size_t{rounds} * buffers;
        EXPECT_EQ(nic.run(Wqe::write(nullptr, key.keyed_address(), nic.at(gathered), 8 * words)),
                  IBV_WC_SUCCESS);
        for (std::size_t word = 0; word < words; ++word) {
          ASSERT_EQ(nic.memory.load(gathered + 8 * word), word % buffers * 4 + word / buffers);
        }
      }
    }
  });
  EXPECT_EQ(report.violations, 0U) << report.first_violation.data();
}

TEST_F(Mlx5Wqe, AWaitEndsOnlyAtItsValueAndHoldsOnlyItsQueue) {
  const nic_model::Report report = on_loopback_nic([](LoopbackNic& nic) {
    SendQueue waits(nic.device, nic.completions, nic.settings, Kind::loopback, IBV_MTU_1024);
    for (const std::uint64_t goal : {1024ULL, 1025ULL, 0xffffffffULL, 1ULL << 32}) {
      nic.memory.store(0, goal - 2);
      const Completion wait = nic.start(Wqe::wait_for(nic.at(0), goal), waits);
      for (const std::uint64_t miss : {goal - 2, goal + 2, goal ^ 1UL << 40, goal - 1}) {
        EXPECT_EQ(nic.run(Wqe::write_word(nullptr, miss, nic.at(0))), IBV_WC_SUCCESS);
        EXPECT_FALSE(wait.done()) << miss << " passed for " << goal;
      }
      EXPECT_EQ(nic.run(Wqe::fetch_add(nullptr, nic.at(0), 1, nic.at(8))), IBV_WC_SUCCESS);
      EXPECT_EQ(nic.wait(wait), IBV_WC_SUCCESS);
    }
  });
  EXPECT_EQ(report.violations, 0U) << report.first_violation.data();
}

TEST_F(Mlx5Wqe, AQueueOutlivesItsSixteenBitIndex) {
  constexpr std::uint64_t additions = 22000;  // With the UMRs, more than 65536 ring blocks.
  const nic_model::Report report = on_loopback_nic([](LoopbackNic& nic) {
    IndirectKey key(nic.device, 1, false, true);
    const std::array keyed_addresses{nic.at(64)};
    Wqe umr = key.configure({{8, 1}, keyed_addresses});
    Wqe addition = Wqe::fetch_add(nullptr, nic.at(0), 1, nic.at(8));
    for (std::uint64_t count = 0; count < additions; ++count) {
      while (!nic.queue.has_room(3)) {
        ASSERT_FALSE(nic.completions.poll().has_value());
        std::this_thread::yield();
      }
      for (Wqe wqe : {umr, addition}) {
        nic.queue.post(wqe);
      }
      nic.queue.ring_doorbell();
    }
    EXPECT_EQ(nic.run(addition), IBV_WC_SUCCESS);
    EXPECT_EQ(nic.memory.load(0), additions + 1);
  });
  EXPECT_EQ(report.violations, 0U) << report.first_violation.data();
  EXPECT_EQ(report.nodes[0].wqes, 2 * additions + 1);
}

// Follows every message of `plan` through the keys, by the definition of a key.
void expect_every_message_arrives(const Plan& plan) {
  const NodeLayout& node_layout = *plan.node_layout;
  const auto locate = [&](Rank node, KeyShape key, std::uint64_t offset) {
    const std::uint64_t run = offset / key.run_bytes;
    const std::uint64_t inside =
        run / node_layout.size(node) * key.run_bytes + offset % key.run_bytes;
    return std::pair<Rank, Rank>(node_layout.first(node) + run % node_layout.size(node),
                                 inside / plan.message);
  };
  std::vector<int> deliveries(std::size_t{node_layout.ranks()} * node_layout.ranks());
  for (Rank pair = 0; pair < node_layout.nodes() * node_layout.nodes(); ++pair) {
    const Rank from = pair / node_layout.nodes();
    const Rank to = pair % node_layout.nodes();
    const BlockList blocks(plan, from, to);
    const std::size_t messages = blocks.bytes() / plan.message;
    for (std::size_t index = 0; index < blocks.count() * messages; ++index) {
      const std::size_t block = index / messages;
      const std::size_t read = index % messages;
      const std::size_t written =
          plan.transposes ? read % plan.columns * plan.rows + read / plan.columns : read;
      const auto [sender, addressee] =
          locate(from, plan.send_key(), blocks.send_offset(block) + read * plan.message);
      const auto [receiver, credited] =
          locate(to, plan.receive_key(), blocks.receive_offset(block) + written * plan.message);
      deliveries.at(sender * node_layout.ranks() + receiver) +=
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
    const NodeLayout node_layout(sizes);
    for (const std::size_t message : {1, 9, 33, 128, 5461, 5462, 65535, 65536}) {
      SCOPED_TRACE(testing::Message() << testing::PrintToString(sizes) << " with " << message);
      const Plan direct = Plan::key_to_key(node_layout, message);
      expect_every_message_arrives(direct);
      for (const KeyShape key : {direct.send_key(), direct.receive_key()}) {
        EXPECT_TRUE(key.rounds == 1 || key.run_bytes < 65536);
      }
      if (const std::optional plan = Plan::transposing(node_layout, message, connectx7)) {
        expect_every_message_arrives(*plan);
      }
    }
  }
}

// These are the blocks behind the table in docs/benchmarks.md.
TEST(Mlx5Plan, TakesTheLargestBlockThatFits) {
  const NodeLayout node_layout(std::vector<Rank>(23, 32));
  for (const auto& [message, rows, columns] :
       {std::array<Rank, 3>{8, 32, 32}, {16, 32, 16}, {32, 16, 16}, {64, 16, 8}, {128, 8, 8}}) {
    const std::optional plan = Plan::transposing(node_layout, message, connectx7);
    ASSERT_TRUE(plan.has_value());
    EXPECT_EQ(std::pair(plan->rows, plan->columns), std::pair(rows, columns)) << message;
  }
  EXPECT_FALSE(Plan::transposing(node_layout, 129, connectx7).has_value());
}

}  // namespace
}  // namespace stretto::mlx5

// The model must refuse what a NIC would, or passing on it would show nothing.
#include <deque>

#include "bench.h"

namespace stretto::mlx5 {
namespace {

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

// Posts a pair of WQEs that race, until the model runs them in the order that shows it.
ibv_wc_status race(Bench& bench, Wqe first, const Wqe& second) {
  ibv_wc_status status = IBV_WC_SUCCESS;
  for (std::uint64_t attempt = 1; attempt < 1000 && status == IBV_WC_SUCCESS; ++attempt) {
    bench.memory.store(0, attempt);
    bench.queue.post(first);
    status = bench.run(second);
  }
  return status;
}

std::vector<Offence> timing_offences() {
  return {
      {"changed before the write completed", IBV_WC_LOC_QP_OP_ERR,
       [](Bench& b) {
         return race(b, Wqe::write(nullptr, b.at(64), b.at(128), 32),
                     Wqe::transpose(b.at(0), b.at(64), 2, 2, 8));
       }},
      {"was using it", IBV_WC_MW_BIND_ERR,
       [](Bench& b) {
         IndirectKey key(b.device, 1, false, true);
         const Wqe umr = key.lay_out({{32, 1}, std::vector(1, b.at(0))});
         b.run(umr);
         return race(b, Wqe::write(nullptr, key.place(), b.at(128), 32), umr);
       }},
      {"changed before it was retired", IBV_WC_SUCCESS,
       [](Bench& b) {
         SendQueue waits(b.device, b.completions, b.settings, Kind::loopback, IBV_MTU_1024);
         const Receipt wait = b.start(Wqe::wait_for(b.at(0), 1), waits);
         b.run(Wqe::write_word(nullptr, 2, b.at(0)));
         ring_of(waits)[40] = std::byte{1};
         b.run(Wqe::write_word(nullptr, 1, b.at(0)));
         return b.wait(wait);
       }},
      {"overran", IBV_WC_SUCCESS,
       [](Bench& b) {
         CompletionQueue smallest(b.device, 1);
         std::deque<SendQueue> queues;
         while (queues.size() < 3) {
           SendQueue& queue =
               queues.emplace_back(b.device, smallest, b.settings, Kind::loopback, IBV_MTU_1024);
           while (queue.has_room(1)) {
             b.start(Wqe::fetch_add(nullptr, b.at(0), 1, b.at(8)), queue);
           }
           while (b.memory.load(0) != queues.size() * SendQueue::depth) {
             std::this_thread::yield();
           }
         }
         return IBV_WC_SUCCESS;
       }},
  };
}

using NicModel = test::ModelTest;

TEST_F(NicModel, RefusesWhatANicWould) {
  for (const std::vector<Offence>& offences :
       {key_offences(), format_offences(), timing_offences()}) {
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

}  // namespace
}  // namespace stretto::mlx5

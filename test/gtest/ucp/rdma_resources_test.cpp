#include "components/tl/ucp/one_sided/rdma_resources.h"

#include <filesystem>

#include "components/tl/ucp/one_sided/ucp_am_transport.h"
#include "components/tl/ucp/registration_table.h"
#include "support/processes.h"

namespace stretto::ucp {
namespace {

constexpr std::string_view two_nics = R"(#
#            md 0  :  self
#            md 4  :  mlx5_1
#      resource 0  :  md 0  dev 0  flags -- self/memory0
#      resource 1  :  md 1  dev 1  flags -- tcp/eth0
#      resource 2  :  md 3  dev 2  flags -- rc_mlx5/absent_0:1
#      resource 3  :  md 3  dev 2  flags -- ud_mlx5/absent_0:1
#      resource 10 :  md 11 dev 3  flags -- dc_mlx5/absent_1:1
#      resource 11 :  md 12 dev 4  flags -- cuda_copy/cuda
)";

TEST(RdmaResources, AreFoundInUcxsDescription) {
  EXPECT_EQ(rdma_domains(two_nics), 1U << 3 | 1U << 11);
  EXPECT_EQ(devices_near("0000:ff:00.0", two_nics), "absent_0:1,absent_1:1,eth0");
  EXPECT_EQ(devices_near("", two_nics), std::nullopt);
  EXPECT_EQ(best_rendezvous(two_nics), Rendezvous::by_ucx);
  EXPECT_EQ(best_rendezvous("# resource 2 : md 2 dev 2 flags -- srd/rdmap0:1"), Rendezvous::by_get);
}

// With UCX's own rendezvous, an endpoint on EFA has only the first of these lanes.
TEST(RdmaResources, CarryARendezvousOnlyOnALaneForIt) {
  const std::string messages =
      "# lane[0]:  2:srd/rdmap0:1.0 md[2] -> md[2]/ib/sysdev[1] am am_bw#0\n";
  const std::string local = "# lane[1]:  5:cuda_ipc/cuda.0 md[4] -> md[4]/cuda_ipc rma_bw#0\n";
  const std::string remote = "# lane[1]:  3:rc_mlx5/mlx5_0:1.0 md[2] -> md[2]/ib rma_bw#0 wireup\n";
  EXPECT_FALSE(has_rdma_rendezvous(messages + local));
  EXPECT_FALSE(has_rdma_rendezvous(messages + local + remote));
  EXPECT_TRUE(has_rdma_rendezvous(messages + remote));
}

bool has_soft_roce() { return std::filesystem::exists("/sys/class/infiniband/rxe0"); }

// Host memory stands in for a GPU's.
TEST(RdmaResources, IncludeTheDomainsThatRegisterMemory) {
  if (!has_soft_roce()) {
    GTEST_SKIP() << "it needs Soft-RoCE";
  }
  test::on_bare_processes(1, [](const ucc_oob_coll_t& /*oob*/) {
    setenv("UCC_UCX_TLS", "rc_verbs,ud_verbs", 1);
    const Worker worker("UCC", "rxe0:1", TcpSends::direct, Keepalive::off);
    const std::string description = description_of(worker.context());
    EXPECT_EQ(devices_near("0000:ff:00.0", description), "rxe0:1");
    ASSERT_NE(rdma_domains(description), 0U);

    std::vector<std::byte> memory(mib);
    RegistrationTable table;
    const std::shared_ptr<void> token = table.add(worker, memory);
    EXPECT_EQ(domains_of(worker.context(), table.find_covering(memory).get()),
              rdma_domains(description));

    const auto transport =
        open_am_transport(Worker("UCC", "rxe0:1", TcpSends::direct, Keepalive::off));
    transport->connect(0, worker.address());
    EXPECT_TRUE(transport->uses_rdma(0));
  });
}

struct Inbox final : ActiveMessageTransport::Handler {
  void on_message(ConstBytes /*header*/,
                  std::unique_ptr<ActiveMessageTransport::Payload> payload) override {
    payloads.push_back(std::move(payload));
  }
  void on_unreachable(Rank /*peer*/, std::string_view reason) override { ADD_FAILURE() << reason; }

  std::vector<std::unique_ptr<ActiveMessageTransport::Payload>> payloads;
};

TEST(RdmaResources, KeepAPayloadRegisteredForEachOfItsOffers) {
  if (!has_soft_roce()) {
    GTEST_SKIP() << "it needs Soft-RoCE";
  }
  test::on_bare_processes(1, [](const ucc_oob_coll_t& /*oob*/) {
    setenv("UCC_UCX_TLS", "rc_verbs,ud_verbs", 1);
    // UCX's cache would keep the registration. Its name depends on the release.
    setenv("UCX_IB_REG_METHODS", "direct", 1);
    setenv("UCX_RCACHE_ENABLE", "n", 1);
    const auto transport = open_am_transport(
        Worker("UCC", "rxe0:1", TcpSends::direct, Keepalive::off, Rendezvous::by_get));
    Inbox inbox;
    transport->set_handler(inbox);
    transport->connect(0, transport->address());

    const std::vector payload(64 * kib, std::byte{7});
    std::array<AmRequestStatus, 2> sends{};
    for (AmRequestStatus& send : sends) {
      transport->send(0, bytes_of(kib), payload, MemoryKind::host, send);
    }
    while (inbox.payloads.size() < sends.size()) {
      transport->poll();
    }
    for (std::size_t index = 0; index < sends.size(); ++index) {
      std::vector<std::byte> arrived(payload.size());
      AmRequestStatus receive{};
      inbox.payloads[index]->receive_into(arrived, MemoryKind::host, receive);
      while (transport->poll() || sends[index] == AmRequestStatus::in_progress) {
      }
      EXPECT_EQ(receive, AmRequestStatus::done);
      EXPECT_TRUE(arrived == payload);
    }
  });
}

}  // namespace
}  // namespace stretto::ucp

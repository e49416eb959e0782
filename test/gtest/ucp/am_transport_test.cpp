#include <random>

#include "base/clock.h"
#include "components/tl/ucp/one_sided/ucp_am_transport.h"
#include "support/processes.h"

namespace stretto::ucp {
namespace {

// One end of a connection over TCP. It discards what it is sent.
class End final : ActiveMessageTransport::Handler {
 public:
  End() { transport_->set_handler(*this); }

  void connect(const End& other) { transport_->connect(0, other.transport_->address()); }
  void disconnect() { transport_->disconnect(0); }
  void send() { transport_->send(0, bytes_of(kib), payload_, MemoryKind::host, sent_); }
  void poll(unsigned times) {
    for (unsigned time = 0; time < times; ++time) {
      transport_->poll();
    }
  }

  // Polls until it has, or for too long.
  bool ends_its_send() {
    for (const double end = now() + 10; sent_ == AmRequestStatus::in_progress && now() < end;) {
      transport_->poll();
    }
    return sent_ != AmRequestStatus::in_progress;
  }

  void close() { transport_.reset(); }

 private:
  void on_message(ConstBytes /*header*/,
                  std::unique_ptr<ActiveMessageTransport::Payload> /*payload*/) override {}
  void on_unreachable(Rank /*peer*/, std::string_view /*reason*/) override {}

  std::vector<std::byte> payload_{ActiveMessageTransport::rendezvous_threshold};
  AmRequestStatus sent_ = AmRequestStatus::done;
  std::unique_ptr<ActiveMessageTransport> transport_ =
      open_am_transport(Worker("UCC", "lo", TcpSends::direct, Keepalive::off));
};

// Calls `leave` at many points of a connection's set-up, with a rendezvous open each way. What goes
// wrong there aborts the process, if UCX has assertions, as Debian's does.
void leave_at_many_points(void (*leave)(End& leaver, End& peer)) {
  test::on_bare_processes(1, [leave](const ucc_oob_coll_t& /*oob*/) {
    setenv("UCC_UCX_TLS", "tcp", 1);
    for (unsigned seed = 0; seed < 300 && !testing::Test::HasFailure(); ++seed) {
      SCOPED_TRACE(seed);
      std::mt19937 random(seed);
      End leaver;
      End peer;
      const auto poll_either = [&] {
        for (unsigned turns = random() % (1 + seed % 10); turns > 0; --turns) {
          (random() % 2 == 0 ? leaver : peer).poll(1 + random() % 3);
        }
      };
      leaver.connect(peer);
      leaver.poll(random() % 2);
      peer.connect(leaver);
      poll_either();
      leaver.send();
      peer.send();
      poll_either();
      leave(leaver, peer);
    }
  });
}

TEST(AmTransport, DisconnectsDuringTheHandshakeWithoutThePeersHelp) {
  leave_at_many_points([](End& leaver, End& peer) {
    leaver.disconnect();
    EXPECT_TRUE(leaver.ends_its_send());
    for (unsigned turn = 0; turn < 20; ++turn) {
      (turn % 2 == 0 ? peer : leaver).poll(5);
    }
  });
}

TEST(AmTransport, ClosesDuringTheHandshake) {
  leave_at_many_points([](End& leaver, End& peer) {
    leaver.close();
    EXPECT_TRUE(peer.ends_its_send());
  });
}

}  // namespace
}  // namespace stretto::ucp

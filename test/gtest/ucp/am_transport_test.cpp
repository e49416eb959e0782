#include <algorithm>
#include <random>

#include "base/clock.h"
#include "components/tl/ucp/one_sided/ucp_am_transport.h"
#include "support/processes.h"

namespace stretto::ucp {
namespace {

// One end of a connection over TCP, which sends one payload by rendezvous and receives one.
class End final : ActiveMessageTransport::Handler {
 public:
  End() { transport_->set_handler(*this); }

  void connect(const End& other) { transport_->connect(0, other.transport_->address()); }
  void disconnect() { transport_->disconnect(0); }
  void close() { transport_.reset(); }
  void send() { transport_->send(0, bytes_of(kib), payload_, MemoryKind::host, send_); }
  void poll(unsigned times) {
    for (unsigned time = 0; time < times; ++time) {
      transport_->poll();
    }
  }

  bool is_idle() const {
    return send_ != AmRequestStatus::in_progress && receive_ != AmRequestStatus::in_progress;
  }
  bool has_lost_peer() const { return has_lost_peer_; }
  bool has_exchanged() const {
    return send_ == AmRequestStatus::done && is_idle() && received_ == payload_;
  }

 private:
  void on_message(ConstBytes /*header*/,
                  std::unique_ptr<ActiveMessageTransport::Payload> payload) override {
    payload->receive_into(received_, MemoryKind::host, receive_);
  }
  void on_unreachable(Rank /*peer*/, std::string_view /*reason*/) override {
    has_lost_peer_ = true;
  }

  std::vector<std::byte> payload_ =
      std::vector(ActiveMessageTransport::rendezvous_threshold, std::byte{7});
  std::vector<std::byte> received_ = std::vector<std::byte>(payload_.size());
  AmRequestStatus send_ = AmRequestStatus::done;
  AmRequestStatus receive_ = AmRequestStatus::done;
  bool has_lost_peer_ = false;
  std::unique_ptr<ActiveMessageTransport> transport_ =
      open_am_transport(Worker("UCC", "lo", TcpSends::direct, Keepalive::off));
};

// Polls the ends until `done`. Returns false if that takes too long.
bool poll_until(std::initializer_list<End*> ends, auto done) {
  for (const double deadline = now() + 30; !done() && now() < deadline;) {
    std::ranges::for_each(ends, [](End* end) { end->poll(1); });
  }
  return done();
}

// Calls `go_on` at many points of a connection's set-up, after both ends have posted their sends.
// Most of what goes wrong there aborts the process, if UCX has assertions, as Debian's does.
void at_many_points(void (*go_on)(End& first, End& second)) {
  test::on_bare_processes(1, [go_on](const ucc_oob_coll_t& /*oob*/) {
    setenv("UCC_UCX_TLS", "tcp", 1);
    for (unsigned seed = 0; seed < 300 && !testing::Test::HasFailure(); ++seed) {
      SCOPED_TRACE(seed);
      std::mt19937 random(seed);
      End first;
      End second;
      const auto poll_either = [&] {
        for (unsigned turns = random() % (1 + seed % 10); turns > 0; --turns) {
          (random() % 2 == 0 ? first : second).poll(1 + random() % 3);
        }
      };
      first.connect(second);
      first.poll(random() % 2);
      second.connect(first);
      poll_either();
      first.send();
      second.send();
      poll_either();
      go_on(first, second);
    }
  });
}

TEST(AmTransport, DeliversWhatIsSentDuringTheHandshake) {
  at_many_points([](End& first, End& second) {
    EXPECT_TRUE(poll_until({&first, &second},
                           [&] { return first.has_exchanged() && second.has_exchanged(); }));
  });
}

TEST(AmTransport, DisconnectsDuringTheHandshakeWithoutThePeersHelp) {
  at_many_points([](End& first, End& second) {
    first.disconnect();
    EXPECT_TRUE(poll_until({&first}, [&] { return first.is_idle(); }));
    for (unsigned turn = 0; turn < 20; ++turn) {
      (turn % 2 == 0 ? second : first).poll(5);
    }
  });
}

TEST(AmTransport, ClosesDuringTheHandshakeAndThePeerNotices) {
  at_many_points([](End& first, End& second) {
    first.close();
    EXPECT_TRUE(poll_until({&second}, [&] { return second.has_lost_peer(); }));
  });
}

}  // namespace
}  // namespace stretto::ucp

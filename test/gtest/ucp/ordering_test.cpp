// UCX reorders messages only over several rails, so this test hands them to a connection itself.
#include <algorithm>
#include <numeric>

#include "api/handles.h"
#include "components/tl/ucp/connection.h"
#include "support/processes.h"

namespace stretto::ucp {
namespace {

struct ReceivingWire final : Wire {
  explicit ReceivingWire(Connection& connection) : connection(connection) {}

  void send(Transfer& transfer) override { connection.send(transfer); }
  void receive(Transfer& transfer) override { connection.receive(transfer); }
  void cancel(Transfer& transfer) noexcept override { connection.cancel(transfer); }
  void poll() override {}

  Connection& connection;
};

TEST(UcpOrdering, MessagesMatchAsTheyWereSentInWhateverOrderTheyArrive) {
  test::on_processes(1, {{{"TLS", "self"}}}, [](test::Member& member) {
    using Numbers = std::array<std::uint32_t, 5>;
    constexpr std::uint32_t first = 0xffff'fffe;
    Team& team = *member.team()->team();
    WorkerState state{.worker = Worker("", "all", TcpSends::queued, Keepalive::off),
                      .self = team.peer(0),
                      .listener = team.wire().listener};
    Numbers sent{};
    std::iota(sent.begin(), sent.end(), first);

    Numbers arriving = sent;
    std::ranges::sort(arriving);
    do {
      Connection connection(state, team.peer(0).id, first);
      connection.set_peer(team.peer(0));
      ReceivingWire wire(connection);
      Channel channel(wire, team, team.everyone());
      Numbers received{};
      // Two receives come before the messages, and the others after them.
      channel.receive(0, bytes_of(received[0]));
      channel.receive(0, bytes_of(received[1]));
      for (std::uint32_t number : arriving) {
        connection.on_message({.number = number, .kind = MessageKind::eager}, bytes_of(number));
      }
      for (std::uint32_t& late : std::span(received).subspan(2)) {
        channel.receive(0, bytes_of(late));
      }
      ASSERT_EQ(received, sent);
    } while (std::ranges::next_permutation(arriving).found);
  });
}

}  // namespace
}  // namespace stretto::ucp

#include "components/tl/mlx5/self_test.h"

#include "base/hash.h"

namespace stretto::mlx5 {
namespace {

std::byte pattern(Rank from, Rank to, std::size_t byte, std::size_t message) {
  return static_cast<std::byte>(hash_of(from, to, byte, message) >> 8);
}

Steps complete(CompletionQueue& completions, SendQueue& queue, Wqe& wqe) {
  const Receipt receipt = queue.post(wqe.signalled());
  queue.ring();
  co_await Until([&] {
    if (const std::optional fault = completions.poll()) {
      fail(UCC_ERR_NO_MESSAGE, "testing the transpose unit ended in {}", fault->describe());
    }
    return receipt.done();
  });
}

std::vector<Plan> plans_in_use(const Geometry& geometry, const TransposeLimits& limits) {
  std::vector<Plan> plans{Plan::key_to_key(geometry, 3)};
  // The unit pads elements to powers of two, and the largest for a shape tries its limits hardest.
  for (std::size_t message = limits.element; message >= 8; message /= 2) {
    const std::optional plan = Plan::transposing(geometry, message, limits);
    const Plan& last = plans.back();
    if (plan && (!last.transposes || plan->rows != last.rows || plan->columns != last.columns)) {
      plans.push_back(*plan);
    }
  }
  return plans;
}

}  // namespace

Steps test_transpose_unit(const Device& device, const Settings& settings) {
  constexpr Rank rows = 2;
  constexpr Rank columns = 4;
  constexpr std::size_t pitch = 64;
  const HostMemory memory(device.domain, (rows + 1) * pitch, write_access);
  std::array<Place, rows> buffers;
  for (Rank row = 0; row < rows; ++row) {
    buffers[row] = memory.place() + row * pitch;
    for (Rank column = 0; column < columns; ++column) {
      memory.bytes()[row * pitch + columns + column] =
          static_cast<std::byte>(1 + column * rows + row);
    }
  }
  IndirectKey key(device, rows, false, settings.inline_umr);
  CompletionQueue completions(device, 1);
  SendQueue queue(device, completions, settings, SendQueue::Kind::loopback, device.port.mtu);

  Wqe umr = key.lay_out({{columns, 2}, buffers});
  co_await complete(completions, queue, umr);
  Wqe second_round = Wqe::transpose(key.place() + std::size_t{rows} * columns,
                                    memory.place() + rows * pitch, rows, columns, 1);
  co_await complete(completions, queue, second_round);
  for (unsigned element = 0; element < rows * columns; ++element) {
    if (memory.bytes()[rows * pitch + element] != static_cast<std::byte>(1 + element)) {
      fail(UCC_ERR_NO_MESSAGE, "{} transposed a block of {} x {} wrongly", device.name, rows,
           columns);
    }
  }
}

Steps test_alltoalls(Node& node, const Geometry& geometry, const TransposeLimits& limits,
                     Rank position) {
  const std::vector<Plan> plans = plans_in_use(geometry, limits);
  const std::size_t room = std::size_t{geometry.ranks()} * std::max(limits.element, 8U);
  std::vector<std::byte> send(room);
  std::vector<std::byte> receive(room);
  const auto send_lease = node.registrations().lease(send, read_access, false);
  const auto receive_lease = node.registrations().lease(receive, write_access, false);
  const Buffers buffers{send_lease.buffer(), receive_lease.buffer()};

  // Wrong data is reported last, so that no other rank is left waiting.
  const Plan* failed = nullptr;
  for (const Plan& plan : plans) {
    const std::size_t message = plan.message;
    for (std::size_t byte = 0; byte < geometry.ranks() * message; ++byte) {
      send[byte] = pattern(position, byte / message, byte % message, message);
    }
    const Turn turn = node.take_turn(message);
    co_await node.alltoall(turn, plan, buffers);
    for (std::size_t byte = 0; byte < geometry.ranks() * message; ++byte) {
      const bool right =
          receive[byte] == pattern(byte / message, position, byte % message, message);
      failed = right ? failed : &plan;
    }
  }
  if (failed != nullptr) {
    fail(UCC_ERR_NO_MESSAGE, "the self-test received wrong data in {} x {} blocks of {} bytes each",
         failed->rows, failed->columns, failed->message);
  }
}

}  // namespace stretto::mlx5

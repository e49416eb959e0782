#include "components/tl/mlx5/self_test.h"

#include "base/hash.h"

namespace stretto::mlx5 {
namespace {

std::byte pattern(Rank from, Rank to, std::size_t byte, std::size_t message) {
  return static_cast<std::byte>(hash_of(from, to, byte, message) >> 8);
}

Steps complete(CompletionQueue& completions, SendQueue& queue, Wqe& wqe) {
  const Completion completion = queue.post(wqe.signalled());
  queue.ring_doorbell();
  co_await Until([&] {
    if (const std::optional fault = completions.poll()) {
      fail(UCC_ERR_NO_MESSAGE, "testing the transpose unit ended in {}", fault->describe());
    }
    return completion.done();
  });
}

std::vector<Plan> plans_in_use(const NodeLayout& node_layout, const TransposeLimits& limits) {
  std::vector<Plan> plans{Plan::key_to_key(node_layout, 3)};
  // The unit pads elements to powers of two, and the largest for a shape tries its limits hardest.
  for (std::size_t message = limits.element; message >= 8; message /= 2) {
    const std::optional plan = Plan::transposing(node_layout, message, limits);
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
  const HostMemory memory(device.pd, (rows + 1) * pitch, write_access);
  std::array<KeyedAddress, rows> buffers;
  for (Rank row = 0; row < rows; ++row) {
    buffers[row] = memory.keyed_address() + row * pitch;
    for (Rank column = 0; column < columns; ++column) {
      memory.bytes()[row * pitch + columns + column] =
          static_cast<std::byte>(1 + column * rows + row);
    }
  }
  IndirectKey key(device, rows, false, settings.inline_umr);
  CompletionQueue completions(device, 1);
  SendQueue queue(device, completions, settings, SendQueue::Kind::loopback, device.port.mtu);

  Wqe umr = key.configure({{columns, 2}, buffers});
  co_await complete(completions, queue, umr);
  Wqe second_round = Wqe::transpose(key.keyed_address() + std::size_t{rows} * columns,
                                    memory.keyed_address() + rows * pitch, rows, columns, 1);
  co_await complete(completions, queue, second_round);
  for (unsigned element = 0; element < rows * columns; ++element) {
    if (memory.bytes()[rows * pitch + element] != static_cast<std::byte>(1 + element)) {
      fail(UCC_ERR_NO_MESSAGE, "{} transposed a block of {} x {} wrongly", device.name, rows,
           columns);
    }
  }
}

Steps test_alltoalls(NodeCoordinator& node, const NodeLayout& node_layout,
                     const TransposeLimits& limits, Rank position) {
  const std::vector<Plan> plans = plans_in_use(node_layout, limits);
  const std::size_t room = std::size_t{node_layout.ranks()} * std::max(limits.element, 8U);
  std::vector<std::byte> send(room);
  std::vector<std::byte> receive(room);
  const auto send_reference = node.registrations().acquire(send, read_access, false);
  const auto receive_reference = node.registrations().acquire(receive, write_access, false);
  const RankBuffers buffers{send_reference.buffer(), receive_reference.buffer()};

  // Wrong data is reported last, so that no other rank is left waiting.
  const Plan* failed = nullptr;
  for (const Plan& plan : plans) {
    const std::size_t message = plan.message;
    for (std::size_t byte = 0; byte < node_layout.ranks() * message; ++byte) {
      send[byte] = pattern(position, byte / message, byte % message, message);
    }
    const CallId call_id = node.next_call_id(message);
    co_await node.alltoall(call_id, plan, buffers);
    for (std::size_t byte = 0; byte < node_layout.ranks() * message; ++byte) {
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

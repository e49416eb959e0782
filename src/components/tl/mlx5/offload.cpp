#include "components/tl/mlx5/offload.h"

#include <cstring>

#include "base/clock.h"
#include "base/descriptor_socket.h"
#include "components/tl/mlx5/self_test.h"
#include "core/service.h"

namespace stretto::mlx5 {
namespace {

std::vector<Rank> sizes_of(const Grouping& nodes) {
  std::vector<Rank> sizes(nodes.count());
  for (Rank node = 0; node < nodes.count(); ++node) {
    sizes[node] = static_cast<Rank>(nodes.members(node).size());
  }
  return sizes;
}

// What ranks agree on after each stage.
struct Verdict {
  static constexpr Rank nobody = ~Rank{0};

  static void merge(Verdict& mine, const Verdict& theirs) {
    mine.abilities.narrow(theirs.abilities);
    mine.failed = std::min(mine.failed, theirs.failed);
  }

  Abilities abilities;
  Rank failed = nobody;
};

class SetUp : NonMovable {
 public:
  SetUp(Team& team, const Settings& settings, Offload& offload)
      : team_(team),
        settings_(settings),
        offload_(offload),
        channel_(team.service_channel("tl/mlx5")),
        own_node_(team.nodes().group_of(team.rank())),
        members_(team.nodes().members(own_node_)) {}

  Steps run() {
    co_await stage(&SetUp::open_device);
    co_await stage(&SetUp::make_queues);
    if (all_well_) {
      co_await swap_addresses();
    }
    co_await stage(&SetUp::connect);
    co_await stage(&SetUp::join_node);
    co_await stage(&SetUp::test);
    offload_.tested = all_well_;
  }

 private:
  bool leads() const { return team_.rank() == members_[0]; }

  // Runs a part that sends no set-up messages, and then lets all ranks know how it went.
  Steps stage(Steps (SetUp::*part)()) {
    if (!all_well_) {
      co_return;
    }
    std::optional<Error> error;
    try {
      Steps steps = (this->*part)();
      const double deadline = now() + settings_.self_test_seconds;
      bool ended = false;
      co_await Until([&] { return (ended = steps.advance()) || now() > deadline; });
      if (!ended) {
        fail(UCC_ERR_TIMED_OUT, "the self-test did not end within {} s",
             settings_.self_test_seconds);
      }
    } catch (...) {
      error = current_error();
    }
    if (error && offload_.node) {
      offload_.abandon(*error);
    }
    Verdict verdict{offload_.abilities, error ? team_.rank() : Verdict::nobody};
    co_await agree(channel_, verdict, Verdict::merge);
    offload_.abilities = verdict.abilities;
    all_well_ = verdict.failed == Verdict::nobody;
    if (verdict.failed == team_.rank()) {
      throw Error(*error);
    }
  }

  Steps open_device() {
    if (leads()) {
      const Device& device = offload_.device.emplace(
          Device::open(settings_, team_.peer(team_.rank()).location.first_cpu));
      offload_.abilities.mtu = device.port.mtu;
      offload_.abilities.gpu_memory = device.capabilities.gpu_memory;
      board_ = Board::make_file(settings_.slots, members_.size());
    } else {
      socket_.emplace();
    }
    co_return;
  }

  Steps make_queues() {
    if (leads()) {
      offload_.leader.emplace(team_, offload_.geometry, *offload_.device, settings_,
                              offload_.abilities.mtu);
      offload_.abilities.transpose = offload_.leader->transpose_limits();
    }
    co_return;
  }

  // Leaders learn each other's queues, and the sockets of their own ranks.
  Steps swap_addresses() {
    sockets_ = channel_.scratch_array<std::uint64_t>(members_.size());
    if (!leads()) {
      sockets_[0] = socket_->name();
      channel_.send(members_[0], bytes_of(sockets_[0]));
      co_await channel_.wait();
      co_return;
    }
    for (std::size_t local = 1; local < members_.size(); ++local) {
      channel_.receive(members_[local], bytes_of(sockets_[local]));
    }
    const Rank nodes = offload_.geometry.nodes();
    const std::span outgoing = channel_.scratch_array<Leader::Address>(nodes);
    addresses_ = channel_.scratch_array<Leader::Address>(nodes);
    for (Rank node = 0; node < nodes; ++node) {
      if (node != own_node_) {
        outgoing[node] = offload_.leader->address_for(node);
        channel_.send(team_.nodes().members(node)[0], bytes_of(outgoing[node]));
        channel_.receive(team_.nodes().members(node)[0], bytes_of(addresses_[node]));
      }
    }
    co_await channel_.wait();
  }

  Steps connect() {
    if (!leads()) {
      co_return;
    }
    const Domain& domain = offload_.device->domain;
    const std::uint32_t handle = domain.handle();
    for (const std::uint64_t name : sockets_.subspan(1)) {
      const DescriptorSocket sender;  // Unread notes count against the socket that sent them.
      if (!sender.send(name, bytes_of(handle), domain.descriptor()) ||
          !sender.send(name, bytes_of(handle), board_.get())) {
        fail(UCC_ERR_NO_RESOURCE, "a rank's socket has no room for the NIC's descriptor");
      }
    }
    for (Rank node = 0; node < addresses_.size(); ++node) {
      if (node != own_node_) {
        offload_.leader->connect(node, addresses_[node]);
      }
    }
    co_await offload_.leader->start_counters();
    if (offload_.abilities.transpose.bytes != 0) {
      co_await test_transpose_unit(*offload_.device, settings_);
    }
  }

  Steps join_node() {
    if (leads()) {
      offload_.node.emplace(team_, settings_, offload_.device->domain, board_, &*offload_.leader,
                            offload_.mapped);
      co_return;
    }
    const std::optional device = socket_->receive();
    const std::optional board = socket_->receive();
    std::uint32_t handle = 0;
    if (!board || !board->descriptor || device->note.size() != sizeof handle) {
      fail(UCC_ERR_NO_RESOURCE, "the leader's descriptors did not arrive");
    }
    std::memcpy(&handle, device->note.data(), sizeof handle);
    offload_.imported.emplace(device->descriptor, handle);
    offload_.node.emplace(team_, settings_, *offload_.imported, board->descriptor, nullptr,
                          offload_.mapped);
  }

  Steps test() {
    return test_alltoalls(
        *offload_.node, offload_.geometry, offload_.abilities.transpose,
        offload_.geometry.first(own_node_) + team_.nodes().index_in_group(team_.rank()));
  }

  Team& team_;
  const Settings& settings_;
  Offload& offload_;
  Channel channel_;
  Rank own_node_;
  std::span<const Rank> members_;
  bool all_well_ = true;
  Descriptor board_;
  std::optional<DescriptorSocket> socket_;
  std::span<std::uint64_t> sockets_;
  std::span<Leader::Address> addresses_;
};

}  // namespace

void Abilities::narrow(const Abilities& other) {
  transpose.narrow(other.transpose);
  mtu = std::min(mtu, other.mtu);
  gpu_memory &= other.gpu_memory;
}

Offload::Offload(const Grouping& nodes, MappedRanges& mapped)
    : mapped(mapped), geometry(sizes_of(nodes)) {
  for (Rank node = 0; node < nodes.count(); ++node) {
    packed_order.insert(packed_order.end(), nodes.members(node).begin(), nodes.members(node).end());
  }
  if (std::ranges::is_sorted(packed_order)) {
    packed_order.clear();
  }
}

Steps set_up(Team& team, const Settings& settings, Offload& offload) {
  SetUp set_up(team, settings, offload);
  co_await set_up.run();
}

}  // namespace stretto::mlx5

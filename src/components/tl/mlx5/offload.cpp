#include "components/tl/mlx5/offload.h"

#include "base/clock.h"
#include "base/descriptor_socket.h"
#include "base/hash.h"
#include "component/context.h"
#include "component/service.h"
#include "components/tl/mlx5/self_test.h"

namespace stretto::mlx5 {

// What the ranks agree on after each set-up step. g++ 14 crashes in agree() if this type is in the
// unnamed namespace.
struct StepResult {
  static constexpr Rank nobody = ~Rank{0};

  static void merge(StepResult& mine, const StepResult& theirs) {
    mine.capabilities.intersect(theirs.capabilities);
    mine.failed = std::min(mine.failed, theirs.failed);
    mine.untested |= theirs.untested;
  }

  TeamCapabilities capabilities;
  Rank failed = nobody;
  std::uint32_t untested = 0;
};

namespace {

std::vector<Rank> sizes_of(const Grouping& nodes) {
  std::vector<Rank> sizes(nodes.count());
  for (Rank node = 0; node < nodes.count(); ++node) {
    sizes[node] = static_cast<Rank>(nodes.members(node).size());
  }
  return sizes;
}

// Its note is the handle of the protection domain.
using Socket = DescriptorSocket<std::uint32_t>;

// One rank's side of the collective set-up.
class SetUp : NonMovable {
 public:
  SetUp(Team& team, OffloadResources& offload)
      : team_(team),
        settings_(offload.shared.settings),
        nodes_(offload.nodes),
        offload_(offload),
        channel_(team.service_channel("tl/mlx5", offload.nodes.count())),
        own_node_(nodes_.group_of(team.rank())),
        members_(nodes_.members(own_node_)) {}

  Steps run() {
    co_await run_step(&SetUp::open_device);
    co_await run_step(&SetUp::make_queues);
    if (all_succeeded_) {
      co_await exchange_addresses();
    }
    co_await run_step(&SetUp::connect);
    co_await run_step(&SetUp::join_node);
    if (untested_ != 0) {
      co_await run_step(&SetUp::test);
    }
    if (all_succeeded_) {
      offload_.shared.passed_tests.insert(new_tests_.begin(), new_tests_.end());
    }
    offload_.tested = all_succeeded_;
  }

 private:
  bool is_leader() const { return team_.rank() == members_[0]; }

  // Runs a step that sends no set-up messages, and then agrees on its result with all ranks.
  Steps run_step(Steps (SetUp::*step)()) {
    if (!all_succeeded_) {
      co_return;
    }
    std::optional<Error> error;
    try {
      Steps steps = (this->*step)();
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
    StepResult result{offload_.capabilities, error ? team_.rank() : StepResult::nobody, untested_};
    co_await agree(channel_, result, StepResult::merge);
    offload_.capabilities = result.capabilities;
    untested_ = result.untested;
    all_succeeded_ = result.failed == StepResult::nobody;
    if (result.failed == team_.rank()) {
      throw Error(*error);
    }
  }

  Steps open_device() {
    if (is_leader()) {
      co_await offload_.shared.open_nic();
      const Nic& nic = offload_.shared.nic();
      offload_.capabilities.mtu = nic.device.port.mtu;
      control_block_ =
          std::make_shared<Descriptor>(ControlBlock::make_file(settings_.slots, members_.size()));
    } else {
      socket_.emplace();
    }
  }

  Steps make_queues() {
    if (is_leader()) {
      const auto describe_node = [&team = team_, &nodes = nodes_](Rank node) {
        return fmt::format("the node of {}", team.describe(nodes.members(node).front()));
      };
      offload_.leader.emplace(
          offload_.shared.nic(), settings_,
          NodeLeader::TeamInfo{offload_.node_layout,
                               {nodes_.count(), own_node_, offload_.capabilities.mtu, team_.key()},
                               team_.context().counter_start(),
                               describe_node});
      offload_.capabilities.transpose = offload_.leader->transpose_limits();
    }
    co_return;
  }

  // Leaders learn each other's queues, and the sockets of their own ranks.
  Steps exchange_addresses() {
    sockets_ = channel_.scratch_array<std::uint64_t>(members_.size());
    if (!is_leader()) {
      sockets_[0] = socket_->name();
      channel_.send(members_[0], bytes_of(sockets_[0]));
      co_await channel_.wait();
      co_return;
    }
    for (std::size_t local = 1; local < members_.size(); ++local) {
      channel_.receive(members_[local], bytes_of(sockets_[local]));
    }
    const Rank nodes = offload_.node_layout.nodes();
    const std::span outgoing = channel_.scratch_array<NodeLeader::Address>(nodes);
    addresses_ = channel_.scratch_array<NodeLeader::Address>(nodes);
    for (Rank node = 0; node < nodes; ++node) {
      if (node != own_node_) {
        outgoing[node] = offload_.leader->address_for(node);
        channel_.send(nodes_.members(node)[0], bytes_of(outgoing[node]));
        channel_.receive(nodes_.members(node)[0], bytes_of(addresses_[node]));
      }
    }
    co_await channel_.wait();
  }

  Steps connect() {
    if (!is_leader()) {
      co_return;
    }
    const ProtectionDomain& pd = offload_.leader->pd();
    const auto device = std::make_shared<Descriptor>(Descriptor::duplicate(pd.descriptor()));
    for (const std::uint64_t name : sockets_.subspan(1)) {
      Socket sender;  // Unread messages count against the sending socket.
      sender.send(name, pd.handle(), device);
      sender.send(name, pd.handle(), control_block_);
      if (!sender.flush() || sender.has_missed_peer()) {
        fail(UCC_ERR_NO_RESOURCE, "a rank of this node cannot be sent the NIC's descriptor");
      }
    }
    for (Rank node = 0; node < addresses_.size(); ++node) {
      if (node != own_node_) {
        offload_.leader->connect(node, addresses_[node]);
      }
    }
  }

  Steps join_node() {
    find_untested();
    if (is_leader()) {
      offload_.node.emplace(team_, nodes_, settings_, offload_.leader->pd(), *control_block_,
                            &*offload_.leader, offload_.shared.memory);
      co_return;
    }
    const std::optional device = socket_->receive();
    const std::optional control_block = socket_->receive();
    if (!control_block || !control_block->descriptor) {
      fail(UCC_ERR_NO_RESOURCE, "the leader's descriptors did not arrive");
    }
    offload_.imported.emplace(offload_.shared.import(team_.peer(members_[0]), device->descriptor),
                              device->note);
    offload_.node.emplace(team_, nodes_, settings_, *offload_.imported, control_block->descriptor,
                          nullptr, offload_.shared.memory);
  }

  // A plan is tested unless it has passed with the same leader, node size and kind of queue. The
  // first also tests the path to each leader that this one has not reached before.
  void find_untested() {
    plans_ = plans_to_test(offload_.node_layout, offload_.capabilities.transpose);
    const auto need = [&](std::size_t plan, std::uint64_t subject) {
      const std::uint64_t test = hash_of(subject, nodes_.count() >= settings_.dc_threshold);
      if (!offload_.shared.passed_tests.contains(test)) {
        untested_ |= 1U << plan;
        new_tests_.push_back(test);
      }
    };
    for (std::size_t index = 0; index < plans_.size(); ++index) {
      const Plan& plan = plans_[index];
      need(index, hash_of(team_.peer(members_[0]).id, members_.size(), plan.message, plan.rows,
                          plan.columns));
    }
    for (Rank node = 0; is_leader() && node < nodes_.count(); ++node) {
      need(0, team_.peer(nodes_.members(node)[0]).id);
    }
  }

  Steps test() {
    std::vector<Plan> untested;
    for (std::size_t index = 0; index < plans_.size(); ++index) {
      if ((untested_ >> index & 1) != 0) {
        untested.push_back(plans_[index]);
      }
    }
    return test_alltoalls(
        *offload_.node, std::move(untested),
        offload_.node_layout.first(own_node_) + nodes_.index_in_group(team_.rank()));
  }

  Team& team_;
  const Settings& settings_;
  const Grouping& nodes_;
  OffloadResources& offload_;
  Channel channel_;
  Rank own_node_;
  std::span<const Rank> members_;
  bool all_succeeded_ = true;
  std::vector<Plan> plans_;
  std::uint32_t untested_ = 0;  // A bit for each of `plans_` that some rank has yet to test.
  std::vector<std::uint64_t> new_tests_;
  Socket::Shared control_block_;
  std::optional<Socket> socket_;
  std::span<std::uint64_t> sockets_;
  std::span<NodeLeader::Address> addresses_;
};

}  // namespace

void TeamCapabilities::intersect(const TeamCapabilities& other) {
  transpose.intersect(other.transpose);
  mtu = std::min(mtu, other.mtu);
}

OffloadResources::OffloadResources(Grouping groups, ContextResources& shared)
    : shared(shared), nodes(std::move(groups)), node_layout(sizes_of(nodes)) {
  for (Rank node = 0; node < nodes.count(); ++node) {
    packed_order.insert(packed_order.end(), nodes.members(node).begin(), nodes.members(node).end());
  }
  if (std::ranges::is_sorted(packed_order)) {
    packed_order.clear();
  }
}

Steps set_up_offload(Team& team, OffloadResources& offload) {
  SetUp set_up(team, offload);
  co_await set_up.run();
}

}  // namespace stretto::mlx5

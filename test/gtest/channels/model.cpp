#include "channels/model.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <deque>

#include "algorithms/harness/random.h"
#include "core/context.h"

namespace stretto::test {
namespace {

std::optional<MemoryKind> model_kind;
Nic model_nic = Nic::absent;
bool model_orders_writes = true;
std::atomic<std::size_t> one_byte_copies = 0;
// What this proxy's NIC has written since the last flush.
thread_local std::vector<std::pair<std::byte*, std::vector<std::byte>>> unflushed;

// A copy queue that runs each batch in reverse order, some polls after its start.
class LateQueue final : public proxy::CopyQueue {
 public:
  void start(std::span<const Copy> batch) override {
    batches_.emplace_back(batch.begin(), batch.end());
    one_byte_copies += std::ranges::count(batch, 1U, &Copy::bytes);
  }

  std::uint64_t ended() override {
    if (!batches_.empty() && random_.below(8) == 0) {
      for (std::vector<Copy>& batch = batches_.front(); !batch.empty(); batch.pop_back()) {
        std::memcpy(batch.back().to, batch.back().from, batch.back().bytes);
      }
      batches_.pop_front();
      ++ended_;
    }
    return ended_;
  }

 private:
  Random random_{1};
  std::deque<std::vector<Copy>> batches_;
  std::uint64_t ended_ = 0;
};

// Host memory that poses as a device's, with late copies.
class ModelDevice final : public proxy::Device {
 public:
  MemoryKind kind() const override { return model_kind.value(); }
  std::string pci_address() const override { return "0000:00:00.0"; }
  MemoryKind classify(ConstBytes /*region*/) const override { return kind(); }
  std::byte* allocate(ConstBytes initial) override { return host_->allocate(initial); }
  void write(std::byte* memory, ConstBytes contents) override { host_->write(memory, contents); }
  std::byte* pin(Bytes host) override { return host.data(); }
  std::byte* map(const Descriptor& slab, std::size_t bytes) override {
    return host_->map(slab, bytes);
  }
  std::unique_ptr<proxy::CopyQueue> open_queue() override { return std::make_unique<LateQueue>(); }

  bool orders_rdma_writes() const override { return model_orders_writes; }
  void flush_rdma_writes() override {
    for (const auto& [to, bytes] : std::exchange(unflushed, {})) {
      std::ranges::copy(bytes, to);
    }
  }

 private:
  std::unique_ptr<Device> host_ = proxy::open_host_device();
};

// A transport that delays incoming messages, and delivers them in a random order.
class ShufflingAmTransport final : public ActiveMessageTransport, ActiveMessageTransport::Handler {
 public:
  explicit ShufflingAmTransport(std::unique_ptr<ActiveMessageTransport> inner)
      : inner_(std::move(inner)) {
    inner_->set_handler(*this);
  }

  std::vector<std::byte> address() const override { return inner_->address(); }
  std::size_t max_header_bytes() const override { return inner_->max_header_bytes(); }
  void set_handler(ActiveMessageTransport::Handler& handler) override { handler_ = &handler; }
  void connect(Rank peer, ConstBytes address) override { inner_->connect(peer, address); }
  void register_memory(Bytes range, MemoryKind kind) override {
    require(kind == MemoryKind::host, "this network reaches only host memory");
    inner_->register_memory(range, kind);
  }
  bool uses_rdma(Rank /*peer*/) const override { return false; }
  void disconnect(Rank peer) override { inner_->disconnect(peer); }
  void send(Rank to, ConstBytes header, ConstBytes payload, MemoryKind kind,
            AmRequestStatus& request_status) override {
    inner_->send(to, header, payload, kind, request_status);
  }

  bool poll() override {
    const bool moved = inner_->poll();
    if (!moved && !held_.empty() && random_.below(4) == 0) {
      deliver_one();
      return true;
    }
    return moved;
  }

 private:
  struct Held {
    std::vector<std::byte> header;
    std::unique_ptr<Payload> payload;
  };

  void deliver_one() {
    std::swap(held_[random_.below(held_.size())], held_.back());
    handler_->on_message(held_.back().header, std::move(held_.back().payload));
    held_.pop_back();
  }
  void on_message(ConstBytes header, std::unique_ptr<Payload> payload) override {
    held_.push_back({{header.begin(), header.end()}, std::move(payload)});
  }
  void on_unreachable(Rank peer, std::string_view reason) override {
    while (!held_.empty()) {
      deliver_one();
    }
    handler_->on_unreachable(peer, reason);
  }

  std::unique_ptr<ActiveMessageTransport> inner_;
  ActiveMessageTransport::Handler* handler_ = nullptr;
  Random random_{2};
  std::vector<Held> held_;
};

class ModelContext final : public TransportContext {
 public:
  explicit ModelContext(Context& context) : context_(context) {}

  std::unique_ptr<proxy::Device> open_proxy_device() override {
    return model_kind ? open_model_device() : nullptr;
  }
  std::unique_ptr<ActiveMessageTransport> open_am_transport(const proxy::Device& device) override {
    auto shuffling = std::make_unique<ShufflingAmTransport>(real("ucp").open_am_transport(device));
    if (model_nic == Nic::absent) {
      return shuffling;
    }
    const Bus model_bus{
        [](Bytes to, const std::byte* from) { std::memcpy(to.data(), from, to.size()); },
        [](std::byte* to, ConstBytes from) {
          unflushed.push_back({to, {from.begin(), from.end()}});
        }};
    return with_nic(std::move(shuffling), model_nic,
                    model_kind ? model_bus : bus_to(real("cuda").open_proxy_device()));
  }
  std::unique_ptr<TransportTeam> join(Team& /*team*/) override { return nullptr; }

 private:
  TransportContext& real(std::string_view name) const {
    const auto named = [&](const TransportInstance& open) {
      return open.transport->name() == name;
    };
    return *std::ranges::find_if(core_of(context_).transports(), named)->context;
  }

  Context& context_;
};

class ModelTransport final : public Transport {
 public:
  std::string_view name() const override { return "model"; }
  std::uint32_t score() const override { return 100; }
  std::vector<const Algorithm*> algorithms() const override { return {}; }
  bool serves(const TeamShape& /*shape*/) const override { return false; }
  std::unique_ptr<TransportContext> open(Context& context, const Logger& /*log*/) const override {
    return model_kind || model_nic != Nic::absent ? std::make_unique<ModelContext>(context)
                                                  : nullptr;
  }
};

void register_model() {
  [[maybe_unused]] static const bool registered = (register_component(*new ModelTransport), true);
}

}  // namespace

void use_model(std::optional<MemoryKind> kind) {
  register_model();
  model_kind = kind;
  model_nic = Nic::absent;
}

std::unique_ptr<proxy::Device> open_model_device() { return std::make_unique<ModelDevice>(); }

std::size_t copies_of_one_byte() { return one_byte_copies; }

void use_nic(Nic nic, bool orders_writes) {
  register_model();
  model_nic = nic;
  model_orders_writes = orders_writes;
}

}  // namespace stretto::test

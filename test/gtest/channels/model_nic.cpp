#include "channels/model_nic.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <list>

#include "base/error.h"

namespace stretto::test {
namespace {

std::atomic<std::uint64_t> registrations = 0;
std::atomic<std::uint64_t> bytes_read = 0;

class ModelNic final : public ActiveMessageTransport, ActiveMessageTransport::Handler {
 public:
  ModelNic(std::unique_ptr<ActiveMessageTransport> inner, Nic nic, Bus bus)
      : nic_(nic), bus_(std::move(bus)), inner_(std::move(inner)) {
    inner_->set_handler(*this);
  }

  std::vector<std::byte> address() const override { return inner_->address(); }
  std::size_t max_header_bytes() const override { return inner_->max_header_bytes(); }
  void set_handler(ActiveMessageTransport::Handler& handler) override { handler_ = &handler; }
  bool uses_rdma(Rank /*peer*/) const override { return nic_ != Nic::has_no_rdma_path; }
  void disconnect(Rank peer) override { inner_->disconnect(peer); }
  void connect(Rank peer, ConstBytes address) override {
    inner_->connect(peer, address);
    some_peer_ = peer;
  }

  void register_memory(Bytes range, MemoryKind kind) override {
    if (kind != MemoryKind::host && nic_ == Nic::cannot_register) {
      fail(UCC_ERR_NO_RESOURCE, "the model cannot register GPU memory");
    }
    registered_.push_back(range);
    registrations += kind != MemoryKind::host ? 1 : 0;
  }

  void send(Rank to, ConstBytes header, ConstBytes payload, MemoryKind kind,
            AmRequestStatus& request_status) override {
    if (nic_ == Nic::cannot_reach_rank_1 && to == 1) {
      request_status = AmRequestStatus::done;
      return;
    }
    if (kind == MemoryKind::host) {
      return inner_->send(to, header, payload, kind, request_status);
    }
    Transfer& transfer = start(payload, nullptr, request_status);
    bus_.read(transfer.bytes, payload.data());
    bytes_read += payload.size();
    inner_->send(to, header, transfer.bytes, MemoryKind::host, transfer.inner_status);
  }

  bool poll() override {
    const bool moved = inner_->poll();
    return transfers_.remove_if([this](Transfer& transfer) { return finish(transfer); }) != 0 ||
           moved;
  }

 private:
  // A payload on its way from or to device memory.
  struct Transfer {
    std::vector<std::byte> bytes;
    std::byte* destination;  // Null for a send.
    AmRequestStatus& status;
    AmRequestStatus inner_status = AmRequestStatus::in_progress;
  };

  class IncomingPayload final : public Payload {
   public:
    IncomingPayload(ModelNic& nic, std::unique_ptr<Payload> inner)
        : nic_(nic), inner_(std::move(inner)) {}

    void receive_into(Bytes to, MemoryKind kind, AmRequestStatus& request_status) override {
      if (kind == MemoryKind::host) {
        return inner_->receive_into(to, kind, request_status);
      }
      Transfer& transfer = nic_.start(to, to.data(), request_status);
      inner_->receive_into(transfer.bytes, MemoryKind::host, transfer.inner_status);
    }

   private:
    ModelNic& nic_;
    std::unique_ptr<Payload> inner_;
  };

  Transfer& start(ConstBytes memory, std::byte* destination, AmRequestStatus& status) {
    EXPECT_TRUE(std::ranges::any_of(registered_, [&](ConstBytes range) {
      return range.data() <= memory.data() &&
             memory.data() + memory.size() <= range.data() + range.size();
    })) << "the NIC was given memory that is not registered";
    status = AmRequestStatus::in_progress;
    transfers_.push_back({std::vector<std::byte>(memory.size()), destination, status});
    return transfers_.back();
  }

  // Returns whether the transfer is over.
  bool finish(Transfer& transfer) {
    if (transfer.inner_status == AmRequestStatus::in_progress) {
      return false;
    }
    if (transfer.destination == nullptr || transfer.inner_status == AmRequestStatus::failed) {
      transfer.status = transfer.inner_status;
    } else if (nic_ == Nic::breaks_connections) {
      transfer.status = AmRequestStatus::failed;
      handler_->on_unreachable(some_peer_, "a protection error");
    } else if (nic_ != Nic::loses_payloads) {
      transfer.bytes.back() ^= static_cast<std::byte>(nic_ == Nic::corrupts);
      bus_.write(transfer.destination, transfer.bytes);
      transfer.status = AmRequestStatus::done;
    }
    return true;
  }

  void on_message(ConstBytes header, std::unique_ptr<Payload> payload) override {
    handler_->on_message(
        header, payload ? std::make_unique<IncomingPayload>(*this, std::move(payload)) : nullptr);
  }
  void on_unreachable(Rank peer, std::string_view reason) override {
    handler_->on_unreachable(peer, reason);
  }

  Nic nic_;
  Bus bus_;
  std::vector<ConstBytes> registered_;
  std::list<Transfer> transfers_;  // They outlast the inner transport's requests.
  std::unique_ptr<ActiveMessageTransport> inner_;
  ActiveMessageTransport::Handler* handler_ = nullptr;
  Rank some_peer_ = 0;
};

// Copies to and from a GPU, through pinned memory.
class GpuBus : NonMovable {
 public:
  explicit GpuBus(std::unique_ptr<proxy::Device> gpu) : gpu_(std::move(gpu)) {
    gpu_->pin(pinned_.bytes());
    queue_ = gpu_->open_queue();
  }

  void read(Bytes to, const std::byte* from) {
    copy({pinned_.bytes().data(), from, to.size()});
    std::memcpy(to.data(), pinned_.bytes().data(), to.size());
  }

  void write(std::byte* to, ConstBytes from) {
    std::ranges::copy(from, pinned_.bytes().data());
    copy({to, pinned_.bytes().data(), from.size()});
  }

 private:
  static constexpr std::size_t longest_payload = 4 * mib;

  void copy(const proxy::CopyQueue::Copy& copy) {
    gpu_->attach_thread();
    queue_->start({&copy, 1});
    for (++started_; queue_->ended() != started_;) {
    }
  }

  Mapping pinned_{Descriptor::anonymous_file("bus", longest_payload), 0, longest_payload};
  std::unique_ptr<proxy::Device> gpu_;
  std::unique_ptr<proxy::CopyQueue> queue_;
  std::uint64_t started_ = 0;
};

}  // namespace

Bus bus_to(std::unique_ptr<proxy::Device> gpu) {
  static auto& bus = *new GpuBus(std::move(gpu));
  return {std::bind_front(&GpuBus::read, &bus), std::bind_front(&GpuBus::write, &bus)};
}

std::unique_ptr<ActiveMessageTransport> with_nic(std::unique_ptr<ActiveMessageTransport> inner,
                                                 Nic nic, Bus bus) {
  return std::make_unique<ModelNic>(std::move(inner), nic, std::move(bus));
}

NicCounts nic_counts() { return {registrations, bytes_read}; }

}  // namespace stretto::test

// A device made of a thread for each stream, and memory that only those threads can reach.
#include <sys/mman.h>
#include <unistd.h>

#include <condition_variable>
#include <cstring>
#include <thread>

#include "component/context.h"
#include "component/service.h"
#include "component/team.h"
#include "staged/device.h"

namespace stretto::test {
namespace {

// The device's memory: one file, mapped without access at the addresses that are handed out, and
// again for the device's own use.
class Memory final : public SlabSource {
 public:
  Memory() {
    const int file = memfd_create("simulated device", 0);
    require(ftruncate(file, capacity) == 0, "making the device's memory");
    closed_ = static_cast<std::byte*>(mmap(nullptr, capacity, PROT_NONE, MAP_SHARED, file, 0));
    open_ = static_cast<std::byte*>(
        mmap(nullptr, capacity, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  }

  std::byte* take(std::size_t bytes) {
    const std::size_t offset = used_.fetch_add(round_up(bytes, Heap::alignment));
    require(offset + bytes < capacity, "the simulated device is full");
    return closed_ + offset;
  }

  bool holds(const void* pointer) const { return offset_of(pointer) < capacity; }
  std::byte* reach(const std::byte* pointer) const {
    return holds(pointer) ? open_ + offset_of(pointer) : const_cast<std::byte*>(pointer);
  }

  std::unique_ptr<Slab> make_slab(std::size_t least_bytes) override {
    auto slab = std::make_unique<Slab>();
    slab->bytes = {take(least_bytes), least_bytes};
    slab->kind = MemoryKind::cuda;
    return slab;
  }

 private:
  static constexpr std::size_t capacity = 1024 * mib;

  std::size_t offset_of(const void* pointer) const {
    return reinterpret_cast<std::uintptr_t>(pointer) - reinterpret_cast<std::uintptr_t>(closed_);
  }

  std::byte* closed_;
  std::byte* open_;
  std::atomic<std::size_t> used_ = 0;  // The progress thread allocates too.
};

// A stream, which is a thread with a queue. As on a GPU, enqueueing blocks while the queue is full.
class Stream : NonMovable {
 public:
  Stream() {
    std::thread([this] { serve(); }).detach();
  }

  void enqueue(std::function<void()> work) {
    std::unique_lock lock(mutex_);
    if (captured) {
      ++*captured;
      return;
    }
    changed_.wait(lock, [this] { return queue_.size() < depth; });
    queue_.push_back(std::move(work));
    changed_.notify_all();
  }

  void synchronize() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return queue_.empty(); });
  }

  std::optional<std::size_t> captured;

 private:
  static constexpr std::size_t depth = 1000;

  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [this] { return !queue_.empty(); });
      const std::function<void()>& work = queue_.front();
      lock.unlock();
      work();
      lock.lock();
      queue_.pop_front();
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> queue_;
};

// The library's Copier for the simulated device.
class SimulatedCopier final : public Copier, SlabSource {
 public:
  Memory memory;
  std::atomic<std::size_t> pinned_bytes = 0;

  SlabSource& pinned_slabs() override { return *this; }
  SlabSource& device_slabs() override { return memory; }
  void* own_stream() override { return &own_stream_; }
  bool is_capturing(void* stream) override { return as_stream(stream).captured.has_value(); }
  void check_health() override {}

  void copy(Bytes to, ConstBytes from, void* stream) override {
    as_stream(stream).enqueue([=, this] {
      std::memcpy(memory.reach(to.data()), memory.reach(from.data()), from.size());
    });
  }

  void copy_rows(const Rows& to, const Rows& from, void* stream) override {
    as_stream(stream).enqueue([=, this] {
      for (std::size_t row = 0; row < from.count; ++row) {
        std::memcpy(memory.reach(to[row].data()), memory.reach(from[row].data()),
                    from.first.size());
      }
    });
  }

  void signal(std::uint32_t& word, std::uint32_t value, void* stream) override {
    as_stream(stream).enqueue([&word, value] { std::atomic_ref(word).store(value); });
  }

  void await(std::uint32_t& word, std::uint32_t value, void* stream) override {
    as_stream(stream).enqueue([&word, value] {
      while (std::atomic_ref(word).load() != value) {
        usleep(100);
      }
    });
  }

 private:
  std::unique_ptr<Slab> make_slab(std::size_t least_bytes) override {
    auto slab = std::make_unique<Slab>();
    pinned_bytes += least_bytes;
    slab->bytes = {memory.reach(memory.take(least_bytes)), least_bytes};
    return slab;
  }

  static Stream& as_stream(void* stream) { return *static_cast<Stream*>(stream); }

  Stream own_stream_;
};

// The memory component that presents the simulated memory as CUDA memory.
class SimulatedMemory final : public MemoryComponent {
 public:
  std::shared_ptr<SimulatedCopier> copier = std::make_shared<SimulatedCopier>();

  std::string_view name() const override { return "simulated"; }
  MemoryKind kind() const override { return MemoryKind::cuda; }
  bool available() override { return true; }
  std::optional<MemoryKind> classify(const void* pointer) override {
    return copier->memory.holds(pointer) ? std::optional(kind()) : std::nullopt;
  }
  std::unique_ptr<Slab> make_slab(std::size_t bytes) override {
    return copier->memory.make_slab(bytes);
  }
  std::shared_ptr<Copier> open_copier(const void* /*sample*/) override { return copier; }
};

// The stand-in for a task of tl/cuda. It stages each call in an ordering domain of its own, so a
// rank that took the host path would wait in vain, as it would for kernels. Like them, it needs
// exact counts.
class OwnDomainTask final : public Task {
 public:
  OwnDomainTask(Team& team, Call& call) : Task(team, call) {
    std::unique_ptr<Call> twin = copy_of_call(call, call.memory);
    twin->domain = 1;
    twin->accepts_shorter = false;
    staged_ = team.make_task(std::move(twin));
  }

  bool follows_stream() const override { return true; }
  bool runs_on_device() const override { return true; }
  bool runs_unattended() const override { return staged_->runs_unattended(); }
  bool close() noexcept override { return staged_->close(); }

  void order_on(void* stream) override {
    staged_->order_on(stream);
    Task::order_on(stream);
  }

 private:
  Steps run() override {
    if (!call().stream) {
      staged_->order_plainly();
    }
    return staged_->run_inside(*this);
  }

  std::unique_ptr<Task> staged_;
};

class SimulatedTeam final : public TransportTeam {
 public:
  explicit SimulatedTeam(Team& team) : team_(team) {}

  bool supports(const Algorithm& /*algorithm*/, const Call& call) const override {
    return call.domain == 0 && is_connected_.value_or(true);
  }
  std::optional<SetUpStep> missing_set_up(const Algorithm& /*algorithm*/,
                                          const Call& /*call*/) const override {
    return is_connected_ ? std::nullopt : std::optional(SetUpStep{"the team's first GPU call"});
  }
  Steps set_up(const SetUpStep& /*step*/, const Call& /*call*/) override { return vote(); }
  std::unique_ptr<Task> make_task(const Algorithm& /*algorithm*/, Call& call) override {
    return std::make_unique<OwnDomainTask>(team_, call);
  }

 private:
  Steps vote() {
    bool is_connected = std::getenv(unshared_device_variable) == nullptr;
    Channel channel = team_.service_channel("simulated vote");
    co_await agree(channel, is_connected, [](bool& mine, bool theirs) { mine = mine && theirs; });
    is_connected_ = is_connected;
  }

  Team& team_;
  std::optional<bool> is_connected_;
};

class SimulatedContext final : public TransportContext {
  std::unique_ptr<TransportTeam> join(Team& team) override {
    return std::make_unique<SimulatedTeam>(team);
  }
};

// The stand-in for tl/cuda, which serves teams on one node, after a vote at their first call.
class SimulatedTransport final : public Transport {
 public:
  std::string_view name() const override { return "simulated"; }
  std::uint32_t score() const override { return 40; }
  bool serves(const TeamShape& shape) const override { return shape.nodes == 1; }

  std::vector<const Algorithm*> algorithms() const override {
    static std::array<Algorithm, collective_count> table{};
    std::vector<const Algorithm*> all;
    for (Algorithm& algorithm : table) {
      algorithm = {static_cast<Op>(all.size()), "own_domain", "for tests", only(MemoryKind::cuda)};
      all.push_back(&algorithm);
    }
    return all;
  }

  std::unique_ptr<TransportContext> open(Context& /*context*/,
                                         const Logger& /*log*/) const override {
    return std::make_unique<SimulatedContext>();
  }
};

// The Device that the tests use where there is no GPU.
class SimulatedDevice final : public Device {
 public:
  SimulatedDevice() {
    register_component(memory_);
    register_component(*new SimulatedTransport);
  }

  std::string_view transport() const override { return "simulated"; }
  void* stream() override { return &stream_; }
  std::byte* allocate(std::size_t bytes) override { return memory_.copier->memory.take(bytes); }
  std::byte* allocate_pinned(std::size_t bytes) override {
    return memory_.copier->memory.reach(allocate(bytes));
  }
  std::byte* host_alias_of(const std::byte* memory) override {
    return memory_.copier->memory.reach(memory);
  }
  std::optional<std::size_t> bytes_pinned_by_library() override {
    return memory_.copier->pinned_bytes;
  }
  void copy(Bytes to, ConstBytes from) override { memory_.copier->copy(to, from, &stream_); }
  void enqueue(std::function<void()> work) override { stream_.enqueue(std::move(work)); }
  void synchronize() override { stream_.synchronize(); }
  void begin_capture() override { stream_.captured = 0; }
  std::size_t end_capture() override { return std::exchange(stream_.captured, {}).value_or(0); }

 private:
  // Components and threads last as long as the process.
  SimulatedMemory& memory_ = *new SimulatedMemory;
  Stream& stream_ = *new Stream;
};

}  // namespace

std::unique_ptr<Device> open_simulated_device() { return std::make_unique<SimulatedDevice>(); }

}  // namespace stretto::test

#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <vector>

#include "base/lock.h"
#include "base/log.h"
#include "base/pool.h"
#include "config/config.h"
#include "core/address.h"
#include "core/component.h"
#include "core/scheduler.h"
#include "memory/heap.h"

namespace stretto {

class Bootstrap;
class Watchdog;
class ProgressThread;
class Selector;
class Stager;
struct KnownTransport;

// A transport that a context has opened.
struct TransportInstance {
  const Transport* transport;
  Logger log;
  std::unique_ptr<TransportContext> context;
  TransportVote vote;
};

// One process's open transports, its peer-visible heap, and the progress of its tasks.
class STRETTO_EXPORT Context : NonMovable {
 public:
  // Held while a thread works inside the context. It may nest, and makes the context's pool
  // current. It locks only in THREAD_MULTIPLE mode, or once there is a progress thread.
  class Entered : NonMovable {
   public:
    explicit Entered(Context& context) : context_(context), locked_(context.locks()) {
      if (locked_) [[unlikely]] {
        context.mutex_.lock();
      }
      outer_pool_ = Pool::make_current(&context.pool_);
    }
    ~Entered() {
      Pool::make_current(outer_pool_);
      // start_progress_thread takes the lock on behalf of the outermost one.
      if (context_.locks() && (locked_ || outer_pool_ != &context_.pool_)) [[unlikely]] {
        context_.mutex_.unlock();
      }
    }

   private:
    Context& context_;
    bool locked_;
    Pool* outer_pool_;
  };

  // `oob_rank` is this process's place in the context's OOB, if it has one.
  Context(Config config, bool thread_safe, std::optional<Rank> oob_rank);
  ~Context();

  const Config& config() const { return config_; }
  const Logger& log() const { return log_; }
  const Logger& trace() const { return trace_; }
  const Peer& self() const { return self_; }
  bool thread_safe() const { return thread_safe_; }

  // Where sequence numbers and other counters start, so that tests can make them wrap.
  std::uint64_t counter_start() const { return counter_start_; }

  // Whether one of the user's TUNE rules gives the transport a score other than zero.
  bool is_enabled_by_tune(const Transport& transport) const;

  Heap& heap() { return heap_; }
  // Memory from the heap. Fails if this build or machine cannot supply that kind.
  std::byte* allocate(MemoryKind kind, std::size_t bytes);
  MemoryKind classify(const void* pointer) const {
    if (memory_components_.empty()) [[likely]] {
      return MemoryKind::host;
    }
    return ask_memory_components(pointer);
  }

  const std::vector<MemoryComponent*>& memory_components() const { return memory_components_; }
  // Null until a call is staged. Use Stager::of.
  std::shared_ptr<Stager>& stager() { return stager_; }

  // Blocks until `steps` has ended, keeping other requests going, or fails with UCC_ERR_TIMED_OUT
  // after UCC_SETUP_TIMEOUT. It is for set-up that cannot wait for progress, such as the first GPU
  // call. `activity` says what is being done, for the message.
  void run_to_end(Steps steps, std::string_view activity);

  // From now on a thread watches for faults while the caller makes no progress, and advances the
  // tasks that run unattended. It publishes no status. The caller has entered the context.
  void start_progress_thread();
  // That thread must avoid CUDA calls that could block behind one which waits for it.
  bool on_progress_thread() const;

  // Best first.
  const std::deque<TransportInstance>& transports() const { return transports_; }

  // The rest is for the core alone.
  void tend_transports();
  const std::vector<Wire*>& wires() const { return wires_; }
  bool locks() const { return locks_.load(std::memory_order_relaxed); }
  Lock& mutex() { return mutex_; }
  bool lock_is_contended() const { return mutex_.wanted(); }
  ProgressThread* progress_thread() const { return progress_thread_.get(); }
  Watchdog& watchdog() { return *watchdog_; }
  bool compares_arguments() const { return compares_arguments_; }
  double setup_timeout() const { return setup_timeout_; }
  Scheduler& scheduler() { return scheduler_; }
  Selector& selector() { return *selector_; }
  Bootstrap& bootstrap() { return *bootstrap_; }
  bool oversubscribed() const { return self_.oversubscribed; }
  void set_oversubscribed() { self_.oversubscribed = true; }

 private:
  void open_transports();
  void try_open(const KnownTransport& known, bool takes_calls);
  std::byte* allocate_on_device(MemoryComponent& component, std::size_t bytes);
  [[gnu::noinline]] MemoryKind ask_memory_components(const void* pointer) const;

  Config config_;
  Logger log_;
  Logger trace_;
  std::uint64_t counter_start_;
  double setup_timeout_;
  bool compares_arguments_;
  bool thread_safe_;
  std::atomic<bool> locks_;
  Lock mutex_;
  Pool pool_;
  Peer self_;
  std::vector<MemoryComponent*> memory_components_;
  Heap heap_;
  std::shared_ptr<Stager> stager_;
  Scheduler scheduler_{*this};
  std::unique_ptr<Selector> selector_;
  std::unique_ptr<Watchdog> watchdog_;
  std::deque<TransportInstance> transports_;
  std::vector<Wire*> wires_;
  std::unique_ptr<Bootstrap> bootstrap_;  // It may hold open transfers, so it is destroyed first.
  std::unique_ptr<ProgressThread> progress_thread_;
};

}  // namespace stretto

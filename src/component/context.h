#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "base/lock.h"
#include "base/log.h"
#include "base/pool.h"
#include "component/component.h"
#include "component/device_memory.h"
#include "config/caller.h"
#include "config/config.h"
#include "memory/heap.h"

namespace stretto {

// How one collective can have buffers in both host and GPU memory.
enum class MemoryMixing : std::uint8_t {
  never,
  by_staging,    // Every GPU buffer is staged.
  by_agreement,  // The same, except in a long call whose ranks find that none has a host buffer.
};

// A UCC context as its transports see it: the settings, the memory and the lock that all of its
// teams share. CoreContext implements it.
class STRETTO_EXPORT Context : NonMovable {
 public:
  // A scope in which the thread holds the context's lock and allocates from its pool. It may nest.
  // The lock is taken only in THREAD_MULTIPLE mode, or once there is a progress thread.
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
      // start_progress_thread takes the lock on behalf of the outermost scope.
      if (context_.locks() && (locked_ || outer_pool_ != &context_.pool_)) [[unlikely]] {
        context_.mutex_.unlock();
      }
    }

   private:
    Context& context_;
    bool locked_;
    Pool* outer_pool_;
  };

  const Config& config() const { return config_; }
  Caller caller() const { return caller_; }
  MemoryMixing memory_mixing() const { return memory_mixing_; }
  const Logger& log() const { return log_; }
  const Peer& self() const { return self_; }
  bool oversubscribed() const { return self_.oversubscribed; }

  // Where sequence numbers and other counters start, so that tests can make them wrap.
  std::uint64_t counter_start() const { return counter_start_; }

  // Whether one of the user's TUNE rules gives the transport a score other than zero.
  virtual bool is_enabled_by_tune(const Transport& transport) const = 0;

  // The memory behind stretto_mem_alloc, which peers can map.
  Heap& heap() { return heap_; }
  DeviceMemory& device_memory() { return device_memory_; }
  const std::vector<MemoryComponent*>& memory_components() const { return memory_components_; }
  MemoryKind classify(const void* pointer) const {
    if (memory_components_.empty()) [[likely]] {
      return MemoryKind::host;
    }
    return ask_memory_components(pointer);
  }

  // Opens the active-message transport of the best transport that has one, or returns null.
  virtual std::unique_ptr<ActiveMessageTransport> open_am_transport(
      const proxy::Device& device) = 0;

  // Applies the fault reports that have arrived from peers. It sends nothing.
  virtual void read_fault_reports() = 0;
  // Makes the next ucc_context_progress run a fault check.
  virtual void check_faults_soon() = 0;

  // Starts a thread that checks for faults while the caller does not call ucc_context_progress, and
  // advances set-up and the tasks that run unattended. The thread publishes no request status. The
  // caller has entered the context.
  virtual void start_progress_thread() = 0;
  virtual bool has_progress_thread() const = 0;
  // The progress thread must avoid CUDA calls that could block behind a call that waits for it.
  virtual bool on_progress_thread() const = 0;

  bool locks() const { return locks_.load(std::memory_order_relaxed); }
  Lock& mutex() { return mutex_; }

 protected:
  Context(Config config, bool thread_safe, std::optional<Rank> oob_rank);
  ~Context() = default;

  Config config_;
  Logger log_;
  std::uint64_t counter_start_;
  Caller caller_;
  MemoryMixing memory_mixing_;
  std::atomic<bool> locks_;
  Lock mutex_;
  Pool pool_;
  Peer self_;
  std::vector<MemoryComponent*> memory_components_;
  Heap heap_;
  DeviceMemory device_memory_{*this};

 private:
  [[gnu::noinline]] MemoryKind ask_memory_components(const void* pointer) const;
};

// A scope in which the context's lock is released, unless the context has been entered twice.
//
// Use it around driver calls that may block behind a caller's stream, as enqueueing on a full
// stream does. That stream may be waiting for the progress thread, which needs the lock. Use it
// only in init and post, and around code that touches nothing else of the context.
class Unlocked : NonMovable {
 public:
  Unlocked(Context& context, bool on_callers_stream)
      : mutex_(on_callers_stream && context.has_progress_thread() ? &context.mutex() : nullptr) {
    if (mutex_ != nullptr) {
      mutex_->unlock();
    }
  }
  ~Unlocked() {
    if (mutex_ != nullptr) {
      mutex_->lock();
    }
  }

 private:
  Lock* mutex_;
};

}  // namespace stretto

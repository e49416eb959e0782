#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "component/context.h"
#include "core/address.h"
#include "core/layers.h"
#include "core/scheduler.h"

namespace stretto {

class ProgressThread;
class Selector;
struct KnownTransport;

// A transport that a context has opened.
struct TransportInstance {
  const Transport* transport;
  Logger log;
  std::unique_ptr<TransportContext> context;
  TransportTerms terms;
};

// Implements Context: it opens the transports, and owns the scheduler and the progress thread.
class STRETTO_EXPORT CoreContext : public Context {
 public:
  // `oob_rank` is this process's rank in the context's OOB, if it has one.
  CoreContext(Config config, bool thread_safe, std::optional<Rank> oob_rank, const Layers& layers);
  virtual ~CoreContext();

  const Logger& trace() const { return trace_; }
  bool thread_safe() const { return thread_safe_; }
  bool compares_arguments() const { return compares_arguments_; }
  double setup_timeout() const { return setup_timeout_; }
  void set_oversubscribed() { self_.oversubscribed = true; }

  // Memory from the heap. Fails if this build or machine cannot supply that kind.
  std::byte* allocate(MemoryKind kind, std::size_t bytes);

  // Best first.
  const std::deque<TransportInstance>& transports() const { return transports_; }
  const std::vector<Wire*>& wires() const { return wires_; }
  void progress_transports();

  const Layers& layers() const { return layers_; }
  FaultMonitor& fault_monitor() { return *fault_monitor_; }
  Scheduler& scheduler() { return scheduler_; }
  Selector& selector() { return *selector_; }
  std::vector<PendingCopies*>& pending_copies() { return pending_copies_; }
  // Null unless the job is profiled.
  Profile* profile() const { return profile_.get(); }
  void set_profile(std::unique_ptr<Profile> profile) { profile_ = std::move(profile); }

  bool lock_is_contended() const { return mutex_.wanted(); }
  ProgressThread* progress_thread() const { return progress_thread_.get(); }
  // The caller has not entered the context.
  void stop_progress_thread();

  bool is_enabled_by_tune(const Transport& transport) const final;
  std::unique_ptr<ActiveMessageTransport> open_am_transport(const proxy::Device& device) final;
  void read_fault_reports() final { fault_monitor_->read_control_messages(); }
  void check_faults_soon() final { scheduler_.alert(); }
  void start_progress_thread() final;
  bool has_progress_thread() const final { return progress_thread_ != nullptr; }
  bool on_progress_thread() const final;

 private:
  void open_transports();
  void try_open(const KnownTransport& known, bool takes_calls);

  Layers layers_;
  Logger trace_;
  double setup_timeout_;
  bool compares_arguments_;
  bool thread_safe_;
  Scheduler scheduler_{*this};
  std::unique_ptr<Selector> selector_;
  std::unique_ptr<FaultMonitor> fault_monitor_;
  std::deque<TransportInstance> transports_;
  std::vector<Wire*> wires_;
  std::vector<PendingCopies*> pending_copies_;
  std::unique_ptr<Profile> profile_;
  std::unique_ptr<ProgressThread> progress_thread_;
};

inline CoreContext& core_of(Context& context) { return static_cast<CoreContext&>(context); }

}  // namespace stretto

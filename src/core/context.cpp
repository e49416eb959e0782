#include "core/context.h"

#include <sched.h>

#include <algorithm>

#include "base/clock.h"
#include "base/hash.h"
#include "base/process.h"
#include "base/text.h"
#include "config/core_settings.h"
#include "core/bootstrap.h"
#include "core/faults/exit_list.h"
#include "core/faults/watchdog.h"
#include "core/progress_thread.h"
#include "core/registry.h"
#include "core/selector.h"
#include "core/staging/device_memory.h"

namespace stretto {
namespace {

std::string_view node_label(const Config& config, std::optional<Rank> oob_rank) {
  const std::vector<std::string_view> labels = split(config.get(settings::node_map), ',');
  if (labels.size() <= 1) {
    return labels.empty() ? "" : labels[0];
  }
  require(oob_rank.has_value(),
          "UCC_NODE_MAP can list several labels only if the context has an OOB");
  require(*oob_rank < labels.size(), "UCC_NODE_MAP has {} labels, and so none for rank {}",
          labels.size(), *oob_rank);
  return labels[*oob_rank];
}

Logger logger(std::string source, const Config& config, const ChoiceSetting& level) {
  return Logger(std::move(source), settings::as_log_level(config.get(level)));
}

}  // namespace

Context::Context(Config config, bool thread_safe, std::optional<Rank> oob_rank)
    : config_(std::move(config)),
      log_(logger("core", config_, settings::log_level)),
      trace_(logger("trace", config_, settings::call_trace)),
      counter_start_(config_.get(settings::counter_start)),
      setup_timeout_(config_.get(settings::setup_timeout)),
      compares_arguments_(config_.get(settings::check)),
      thread_safe_(thread_safe),
      locks_(thread_safe),
      self_{.id = random_id(), .location = locate_this_process(node_label(config_, oob_rank))},
      selector_(std::make_unique<Selector>(config_)),
      watchdog_(std::make_unique<Watchdog>(*this)) {
  for (MemoryComponent* component : Registry::instance().memory_components()) {
    if (component->available()) {
      memory_components_.push_back(component);
    }
  }
  const Entered entered(*this);
  open_transports();
  bootstrap_ = std::make_unique<Bootstrap>(*this);
  remember_until_exit(*this);
}

Context::~Context() {
  forget_before_exit(*this);
  if (progress_thread_) {
    const Entered entered(*this);  // Its turns read the pointer, so the last must have ended.
    progress_thread_->stop();
  }
  progress_thread_.reset();
}

void Context::start_progress_thread() {
  if (!locks()) {
    mutex_.lock();
    locks_ = true;
  }
  if (!progress_thread_) {
    progress_thread_ = std::make_unique<ProgressThread>(*this);
  }
}

bool Context::on_progress_thread() const {
  return progress_thread_ && progress_thread_->is_current();
}

// Best first, and in the same order on every rank.
void Context::open_transports() {
  std::vector<const KnownTransport*> ranked;
  for (const KnownTransport& known : Registry::instance().transports()) {
    ranked.push_back(&known);
  }
  std::sort(ranked.begin(), ranked.end(),
            [](const KnownTransport* one, const KnownTransport* other) {
              return std::pair(other->transport.score(), one->transport.name()) <
                     std::pair(one->transport.score(), other->transport.name());
            });
  const bool wire_allowed =
      std::any_of(ranked.begin(), ranked.end(), [&](const KnownTransport* known) {
        return known->transport.carries_messages() && selector_->allows(known->transport);
      });
  for (const KnownTransport* known : ranked) {
    const bool allowed = selector_->allows(known->transport);
    if (allowed || (!wire_allowed && known->transport.carries_messages())) {
      try_open(*known, allowed);
    }
  }
}

void Context::try_open(const KnownTransport& known, bool takes_calls) {
  const bool has_own_level = !config_.entry(known.log_level).origin.empty();
  // It is in place before it opens, so that the transport may keep a reference to its logger.
  TransportInstance& open = transports_.emplace_back(TransportInstance{
      .transport = &known.transport,
      .log = logger(fmt::format("tl/{}", known.transport.name()), config_,
                    has_own_level ? known.log_level : settings::log_level),
      .vote = {hash_of(config_.hash(settings::core), config_.hash(known.settings())),
               takes_calls}});
  try {
    open.context = known.transport.open(*this, open.log);
  } catch (...) {
    open.log.warn("not used: {}", current_error().what());
  }
  if (!open.context) {
    transports_.pop_back();
  } else if (Wire* wire = open.context->wire()) {
    wire->listener = watchdog_.get();
    wires_.push_back(wire);
  }
}

bool Context::is_enabled_by_tune(const Transport& transport) const {
  const std::vector<TuneRule>& rules = selector_->user_rules(transport);
  return std::any_of(rules.begin(), rules.end(),
                     [](const TuneRule& rule) { return rule.score > 0U; });
}

std::byte* Context::allocate(MemoryKind kind, std::size_t bytes) {
  if (kind == MemoryKind::host) {
    return heap_.allocate(host_slab_source(), kind, bytes);
  }
  for (MemoryComponent* component : memory_components_) {
    if (component->kind() == kind) {
      return allocate_on_device(*component, bytes);
    }
  }
  fail(UCC_ERR_NOT_SUPPORTED, "{} memory cannot be allocated: this build or machine lacks it",
       name_of(kind));
}

std::byte* Context::allocate_on_device(MemoryComponent& component, std::size_t bytes) {
  start_progress_thread();  // It releases the slabs that stay empty.
  return with_room(*this, [&] { return heap_.allocate(component, component.kind(), bytes); });
}

MemoryKind Context::ask_memory_components(const void* pointer) const {
  for (MemoryComponent* component : memory_components_) {
    if (const auto kind = component->classify(pointer)) {
      return *kind;
    }
  }
  return MemoryKind::host;
}

void Context::tend_transports() {
  if (!memory_components_.empty()) {
    release_empty_slabs(*this, roughly_now());
  }
  for (const TransportInstance& open : transports_) {
    open.context->tend();
  }
}

void Context::run_to_end(Steps steps, std::string_view activity) {
  const double deadline = now() + setup_timeout_;
  while (!steps.advance()) {
    if (now() > deadline) {
      fail(UCC_ERR_TIMED_OUT, "{}: some rank did not take part within UCC_SETUP_TIMEOUT", activity);
    }
    scheduler_.tend();
    scheduler_.keep_tasks_going();
    sched_yield();
  }
}

}  // namespace stretto

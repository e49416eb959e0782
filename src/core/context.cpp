#include "core/context.h"

#include <algorithm>

#include "base/clock.h"
#include "base/hash.h"
#include "config/core_settings.h"
#include "core/progress_thread.h"
#include "core/registry.h"
#include "core/selector.h"

namespace stretto {
namespace {

Logger logger(std::string source, const Config& config, const ChoiceSetting& level) {
  return Logger(std::move(source), settings::as_log_level(config.get(level)));
}

}  // namespace

CoreContext::CoreContext(Config config, bool thread_safe, std::optional<Rank> oob_rank,
                         const Layers& layers)
    : Context(std::move(config), thread_safe, oob_rank),
      layers_(layers),
      trace_(logger("trace", config_, settings::call_trace)),
      setup_timeout_(config_.get(settings::setup_timeout)),
      compares_arguments_(config_.get(settings::check)),
      thread_safe_(thread_safe),
      selector_(std::make_unique<Selector>(config_)),
      fault_monitor_(layers.make_fault_monitor(*this)) {
  for (MemoryComponent* component : Registry::instance().memory_components()) {
    if (component->available()) {
      memory_components_.push_back(component);
    }
  }
  const Entered entered(*this);
  open_transports();
}

CoreContext::~CoreContext() { stop_progress_thread(); }

void CoreContext::stop_progress_thread() {
  if (progress_thread_) {
    const Entered entered(*this);  // Its turns read the pointer, so the last must have ended.
    progress_thread_->stop();
  }
  progress_thread_.reset();
}

void CoreContext::start_progress_thread() {
  if (!locks()) {
    mutex_.lock();
    locks_ = true;
  }
  if (!progress_thread_) {
    progress_thread_ = std::make_unique<ProgressThread>(*this);
  }
}

bool CoreContext::on_progress_thread() const {
  return progress_thread_ && progress_thread_->is_current();
}

// Best first, and in the same order on every rank.
void CoreContext::open_transports() {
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

void CoreContext::try_open(const KnownTransport& known, bool takes_calls) {
  const bool has_own_level = !config_.entry(known.log_level).origin.empty();
  // It is in place before it opens, so that the transport may keep a reference to its logger.
  TransportInstance& open = transports_.emplace_back(TransportInstance{
      .transport = &known.transport,
      .log = logger(fmt::format("tl/{}", known.transport.name()), config_,
                    has_own_level ? known.log_level : settings::log_level),
      .terms = {hash_of(config_.hash(settings::core), config_.hash(known.settings())),
                takes_calls}});
  try {
    open.context = known.transport.open(*this, open.log);
  } catch (...) {
    open.log.warn("not used: {}", current_error().what());
  }
  if (!open.context) {
    transports_.pop_back();
  } else if (Wire* wire = open.context->wire()) {
    wire->listener = fault_monitor_.get();
    wires_.push_back(wire);
  }
}

bool CoreContext::is_enabled_by_tune(const Transport& transport) const {
  const std::vector<TuneRule>& rules = selector_->user_rules(transport);
  return std::any_of(rules.begin(), rules.end(),
                     [](const TuneRule& rule) { return rule.score > 0U; });
}

std::unique_ptr<ActiveMessageTransport> CoreContext::open_am_transport(
    const proxy::Device& device) {
  for (const TransportInstance& open : transports_) {
    if (auto am_transport = open.context->open_am_transport(device)) {
      return am_transport;
    }
  }
  return nullptr;
}

std::byte* CoreContext::allocate(MemoryKind kind, std::size_t bytes) {
  if (kind == MemoryKind::host) {
    return heap_.allocate(host_slab_source(), kind, bytes);
  }
  for (MemoryComponent* component : memory_components_) {
    if (component->kind() == kind) {
      start_progress_thread();  // It releases the slabs that stay empty.
      return device_memory_.with_room([&] { return heap_.allocate(*component, kind, bytes); });
    }
  }
  fail(UCC_ERR_NOT_SUPPORTED, "{} memory cannot be allocated: this build or machine lacks it",
       name_of(kind));
}

void CoreContext::progress_transports() {
  if (!memory_components_.empty()) {
    device_memory_.release_empty_slabs(roughly_now());
  }
  for (const TransportInstance& open : transports_) {
    open.context->background_progress();
  }
}

}  // namespace stretto

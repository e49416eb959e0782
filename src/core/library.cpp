#include "core/library.h"

#include <stretto/version.h>

#include "config/core_settings.h"
#include "core/registry.h"
#include "core/selector.h"

namespace stretto {

Library::Library(Config config, ucc_thread_mode_t thread_mode)
    : config_(std::move(config)), thread_mode_(thread_mode) {
  if (const std::string& path = config_.get(settings::log_file); !path.empty()) {
    Logger::redirect(path);
  }
  const Logger log("core", settings::as_log_level(config_.get(settings::log_level)));
  const Registry& registry = Registry::instance();
  log.info("version {}, loaded from {}", STRETTO_VERSION_STRING, registry.library_path());
  for (const std::string& failure : registry.load_failures()) {
    log.info("{}", failure);
  }
  for (const std::string& file : config_.files()) {
    log.info("settings were read from {}", file);
  }
  for (const Config::Ignored& ignored : config_.ignored()) {
    log.info("{} has no effect here", ignored.origin);
  }

  const Selector selector(config_);
  selector.warn_of_absent_transports(log);
  for (const KnownTransport& known : registry.transports()) {
    if (selector.allows(known.transport)) {
      for (const Algorithm* algorithm : known.transport.algorithms()) {
        collectives_ |= UCC_BIT(static_cast<unsigned>(algorithm->op)) & UCC_MASK(collective_count);
      }
    }
  }
}

}  // namespace stretto

#pragma once

#include <ucc/api/ucc.h>

#include "config/config.h"

namespace stretto {

// What ucc_init makes: checked settings and a thread mode, from which contexts start.
class Library : NonMovable {
 public:
  // Fails if a setting is bad, so that the mistake shows once, at start-up.
  Library(Config config, ucc_thread_mode_t thread_mode);

  const Config& config() const { return config_; }
  ucc_thread_mode_t thread_mode() const { return thread_mode_; }

  // The UCC collectives that some allowed transport offers, as a set of ucc_coll_type_t.
  std::uint64_t collectives() const { return collectives_; }

 private:
  Config config_;
  ucc_thread_mode_t thread_mode_;
  std::uint64_t collectives_ = 0;
};

}  // namespace stretto

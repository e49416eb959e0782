#pragma once

#include <string>
#include <string_view>

#include "base/format.h"
#include "base/types.h"

namespace stretto {

enum class LogLevel : std::uint8_t { fatal, error, warn, diag, info, debug, trace };

// A named source of log lines with a threshold. All loggers share the process's one output.
class STRETTO_EXPORT Logger {
 public:
  explicit Logger(std::string source = "core", LogLevel threshold = LogLevel::warn)
      : source_(std::move(source)), threshold_(threshold) {}

  // Sends all later lines to `path`, in which %h and %p stand for the host and the process id.
  static void redirect(std::string_view path);

  bool shows(LogLevel level) const { return level <= threshold_; }

  template <class... Args>
  void error(fmt::format_string<const Args&...> format, const Args&... args) const {
    write(LogLevel::error, format_text(format), fmt::make_format_args(args...));
  }
  template <class... Args>
  void warn(fmt::format_string<const Args&...> format, const Args&... args) const {
    write(LogLevel::warn, format_text(format), fmt::make_format_args(args...));
  }
  template <class... Args>
  void info(fmt::format_string<const Args&...> format, const Args&... args) const {
    write(LogLevel::info, format_text(format), fmt::make_format_args(args...));
  }
  template <class... Args>
  void debug(fmt::format_string<const Args&...> format, const Args&... args) const {
    write(LogLevel::debug, format_text(format), fmt::make_format_args(args...));
  }

 private:
  [[gnu::cold, gnu::noinline]] void write(LogLevel level, fmt::string_view format,
                                          fmt::format_args args) const;

  std::string source_;
  LogLevel threshold_;
};

}  // namespace stretto

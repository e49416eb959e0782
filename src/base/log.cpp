#include "base/log.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <atomic>

#include "base/error.h"
#include "base/process.h"

namespace stretto {
namespace {

std::atomic<int> output = STDERR_FILENO;

constexpr auto level_names =
    std::to_array<std::string_view>({"FATAL", "ERROR", "WARN", "DIAG", "INFO", "DEBUG", "TRACE"});

void replace_all(std::string& text, std::string_view mark, std::string_view value) {
  for (auto at = text.find(mark); at != std::string::npos;
       at = text.find(mark, at + value.size())) {
    text.replace(at, mark.size(), value);
  }
}

}  // namespace

void Logger::redirect(std::string_view path) {
  int file = path == "stdout" ? STDOUT_FILENO : STDERR_FILENO;
  if (path != "stdout" && path != "stderr") {
    std::string name(path);
    replace_all(name, "%p", std::to_string(getpid()));
    replace_all(name, "%h", host_name());
    file = open(name.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (file < 0) {
      fail_with_errno(fmt::format("opening the log file '{}'", name));
    }
  }
  if (const int previous = output.exchange(file); previous > STDERR_FILENO) {
    close(previous);
  }
}

void Logger::write(LogLevel level, fmt::string_view format, fmt::format_args args) const {
  if (!shows(level)) {
    return;
  }
  // One write per line, so that the lines of many ranks do not interleave.
  const std::string line =
      fmt::format("[{}:{}] stretto {} {}: {}\n", host_name(), getpid(), source_,
                  level_names[static_cast<std::size_t>(level)], fmt::vformat(format, args));
  [[maybe_unused]] const auto written = ::write(output, line.data(), line.size());
}

}  // namespace stretto

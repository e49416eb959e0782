// Files that tests write and read.
#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <string>

#include "base/types.h"

namespace stretto::test {

inline std::string read_file(const std::string& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

inline bool is_stopped(pid_t process) {
  return read_file("/proc/" + std::to_string(process) + "/stat").find(") T ") != std::string::npos;
}

// A file with a name of its own, which is removed with this object.
class TemporaryFile : NonMovable {
 public:
  explicit TemporaryFile(std::string_view text = {}) {
    close(mkstemp(path_.data()));
    std::ofstream(path_) << text;
  }
  ~TemporaryFile() { unlink(path_.c_str()); }

  const std::string& path() const { return path_; }
  std::string text() const { return read_file(path_); }

 private:
  std::string path_ = testing::TempDir() + "stretto-XXXXXX";
};

}  // namespace stretto::test

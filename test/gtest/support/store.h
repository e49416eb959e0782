// A key-value store for the processes of a test.
#pragma once

#include <stretto/rejoin.h>
#include <sys/file.h>

#include <algorithm>
#include <filesystem>
#include <functional>

#include "support/files.h"

namespace stretto::test {

// It has a file for each key, and outlasts a process that is killed inside it. Make it before
// forking.
class FolderStore : NonMovable {
 public:
  FolderStore() { EXPECT_NE(mkdtemp(folder_.data()), nullptr); }
  ~FolderStore() { std::filesystem::remove_all(folder_); }

  ucc_status_t attach(ucc_team_h team) { return stretto_ep_set_store(team, compare_set, this); }
  ucc_status_t replace(ucc_context_h context, const stretto_ep_unique_id_t& id, Rank rank,
                       ucc_team_h& team) {
    return stretto_ep_replace_rank_with_store(context, &id, rank, compare_set, this, &team);
  }

  // Of this process. Once it is zero, every call fails.
  std::uint64_t calls_left = ~std::uint64_t{0};
  // Called in this process, before each request.
  std::function<void(std::string_view key)> on_request = [](std::string_view /*key*/) {};

 private:
  static ucc_status_t compare_set(void* user_data, const char* key, const void* expected,
                                  std::size_t expected_bytes, const void* desired,
                                  std::size_t desired_bytes, void* found,
                                  std::size_t* found_bytes) {
    FolderStore& self = *static_cast<FolderStore*>(user_data);
    if (self.calls_left == 0) {
      return UCC_ERR_IO_ERROR;
    }
    --self.calls_left;
    self.on_request(key);
    std::string name = key;
    std::ranges::replace(name, '/', '.');
    const std::string path = self.folder_ + "/" + name;
    const int lock = open(self.folder_.c_str(), O_RDONLY | O_CLOEXEC);
    flock(lock, LOCK_EX);
    std::string value = read_file(path);
    if (value == std::string_view(static_cast<const char*>(expected), expected_bytes)) {
      value = std::string_view(static_cast<const char*>(desired), desired_bytes);
      std::ofstream(path + ".new") << value;
      std::filesystem::rename(path + ".new", path);
    }
    close(lock);
    *found_bytes = value.copy(static_cast<char*>(found), STRETTO_EP_STORE_VALUE_BYTES);
    return UCC_OK;
  }

  std::string folder_ = testing::TempDir() + "stretto-XXXXXX";
};

}  // namespace stretto::test

#pragma once

#include <array>
#include <optional>

#include "api/boundary.h"

namespace stretto::api {

// A team's finalized requests for short host collectives, kept for later calls that differ only in
// their buffers, their callback and an alltoallv's counts. Making and freeing a task would be half
// of such a call's work.
class RequestCache : NonMovable {
 public:
  // All else that init reads of a call.
  struct Key {
    bool operator==(const Key&) const = default;

    std::uint64_t flags = 0;
    std::uint64_t count = 0;
    std::uint64_t source_count = 0;
    ucc_datatype_t datatype = 0;
    ucc_datatype_t source_datatype = 0;
    std::uint64_t root_or_reduction = 0;
    unsigned type = 0;
    unsigned memory = 0;
    unsigned source_memory = 0;
    std::uint32_t fallbacks = 0;
  };

  // Nothing for a call that is never cached. `fallbacks` is RequestOrder's count.
  static std::optional<Key> key_of(const ucc_coll_args_t& args, std::uint32_t fallbacks);

  // Whether the first offer has shown that this team caches nothing.
  bool is_off() const { return is_off_; }
  // A request as init would have made it, or null.
  Task* take(const Key& key, const ucc_coll_args_t& args);
  // Caches a new request once it has been finalized, if it is of a kind that can be used again.
  void offer(const Key& key, Task& task);
  // The caller has entered the context.
  void clear();

 private:
  struct Entry {
    Key key;
    Task* task = nullptr;  // Owned while it is not live.
  };

  Entry& entry_for(const Key& key);
  static void evict(Entry& entry);

  bool is_off_ = false;
  std::array<Entry, 16> entries_;
};

}  // namespace stretto::api

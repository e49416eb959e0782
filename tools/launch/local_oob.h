#pragma once

#include <ucc/api/ucc.h>

#include <cstddef>
#include <cstdint>

namespace stretto::launch {

// An OOB allgather through memory that the ranks inherit when they are forked.
class LocalOob {
 public:
  explicit LocalOob(unsigned ranks);
  LocalOob(const LocalOob&) = delete;
  LocalOob& operator=(const LocalOob&) = delete;
  ~LocalOob();

  // Each forked process calls this once, on its own copy of the object.
  ucc_oob_coll_t for_rank(unsigned rank);

 private:
  struct Slot;

  ucc_status_t test();

  unsigned ranks_;
  Slot* slots_;
  unsigned rank_ = 0;
  std::uint64_t round_ = 0;
  bool round_is_open_ = false;
  const std::byte* mine_ = nullptr;
  std::byte* all_ = nullptr;
  std::size_t bytes_ = 0;
  std::size_t done_ = 0;
};

}  // namespace stretto::launch

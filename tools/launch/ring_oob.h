#pragma once

#include <ucc/api/ucc.h>

#include <cstddef>
#include <string>

#include "base/types.h"

namespace stretto::launch {

// An OOB allgather among ranks that were started with connected sockets, one from the previous
// rank and one to the next. stretto-report starts ranks that way under any launcher.
class RingOob : NonMovable {
 public:
  // `description` is "RANK,RANKS,LOCAL_RANK,FROM_PREVIOUS,TO_NEXT". The last two are descriptors.
  explicit RingOob(const std::string& description);

  // Its allgather blocks.
  ucc_oob_coll_t oob();
  unsigned local_rank() const { return local_rank_; }

 private:
  bool allgather(const std::byte* mine, std::byte* all, std::size_t bytes) const;
  bool exchange(ConstBytes outgoing, Bytes incoming) const;

  unsigned rank_ = 0;
  unsigned ranks_ = 0;
  unsigned local_rank_ = 0;
  int from_previous_ = -1;
  int to_next_ = -1;
};

}  // namespace stretto::launch

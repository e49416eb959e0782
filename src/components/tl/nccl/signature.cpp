#include "components/tl/nccl/signature.h"

#include "base/hash.h"
#include "component/call.h"

namespace stretto::nccl {

Signature signature_of(const Call& call) {
  Signature signature{.call = hash_of(call.signature, call.domain)};
  const Rank rank = call.group.rank;
  for (Rank peer = 0; peer < call.group.size && may_hide_kind(call.op); ++peer) {
    // Hashed twice, so that differences in two blocks do not cancel.
    signature.counts += hash_of(hash_of(rank, peer, bytes_to(call, peer))) -
                        hash_of(hash_of(peer, rank, bytes_from(call, peer)));
  }
  return signature;
}

}  // namespace stretto::nccl

// One round: every rank reduces every vector, in rank order. It is for short vectors on few ranks.
#include "algorithms/collectives.h"
#include "algorithms/patterns/group_steps.h"
#include "memory/copy.h"

namespace stretto {

Steps allreduce_direct(Channel& channel, const Call& call, const Tuning& /*tuning*/) {
  const KnomialGroup all = group_of_all(channel);
  const Pieces pieces(call.dst.size(), channel.piece_bytes(), call.reduction.element_bytes());
  ReduceOperands operands(channel, call.reduction, all.size);
  Bytes spare;

  for (std::size_t piece = 0; piece < pieces.count(); ++piece) {
    const Bytes own = pieces.of(call.src.whole(), piece);
    const Bytes result = pieces.of(call.dst.whole(), piece);
    send_to_others(channel, all, own);
    operands.collect(all, own);
    co_await channel.arrivals();

    // In place, the result must not overwrite what a peer has yet to read.
    const bool must_wait = own.data() == result.data() && channel.sending();
    if (must_wait && spare.empty()) {
      spare = channel.scratch(pieces.bytes());
    }
    const Bytes reduced = must_wait ? spare.first(own.size()) : result;
    operands.reduce(reduced, /*completes_result=*/true);
    co_await channel.wait(must_wait || pieces.is_last(piece) ? 0 : all.size);
    copy(result, reduced);
  }
}

}  // namespace stretto

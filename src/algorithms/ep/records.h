// Turns a dispatch's inputs into records, and records into its outputs. A record's metadata is a
// token's scales, then its weights.
#pragma once

#include "algorithms/ep/arithmetic.h"
#include "algorithms/ep/round_exchange.h"
#include "algorithms/ep/routes.h"
#include "memory/copy.h"

namespace stretto::ep {

inline std::size_t scale_bytes(const DispatchCall& call) {
  return call.format.scale_items * sizeof(ScaleItem);
}

inline std::size_t metadata_bytes(const DispatchCall& call) {
  return scale_bytes(call) +
         (call.args.with_weights != 0 ? call.handle.plan.routing.top_k * sizeof(float) : 0);
}

// The send side of a dispatch. It casts a round's tokens and packs their metadata once, however
// many ranks they go to.
class RecordPacker {
 public:
  RecordPacker(Channel& channel, const DispatchCall& call, std::size_t max_round_tokens)
      : call_(call),
        casts_(call.args.cast != STRETTO_EP_CAST_NONE),
        metadata_bytes_(metadata_bytes(call)),
        cast_rows_(channel.scratch(casts_ ? max_round_tokens * call.format.bytes : 0).data()),
        metadata_(channel.scratch(max_round_tokens * metadata_bytes_).data()) {}

  void prepare(Range tokens) {
    const stretto_ep_dispatch_args_t& args = call_.args;
    const std::uint32_t top_k = call_.handle.plan.routing.top_k;
    first_ = tokens.first;
    for (std::size_t token = tokens.first; token < tokens.end; ++token) {
      if (casts_) {
        cast_row(args.cast, source(token), args.hidden, cast(token), metadata(token));
      }
      for (std::size_t item = 0; item < args.scales_per_row; ++item) {
        std::memcpy(metadata(token) + item * sizeof(ScaleItem), &scale_at(args.scales, token, item),
                    sizeof(ScaleItem));
      }
      if (args.with_weights != 0) {
        std::memcpy(metadata(token) + scale_bytes(call_), args.topk_weights + token * top_k,
                    top_k * sizeof(float));
      }
    }
  }

  void add_to(RoundExchange& rounds, Rank peer, std::size_t token) const {
    std::copy_n(metadata(token), metadata_bytes_,
                rounds.add(peer, casts_ ? cast(token) : source(token)));
  }

 private:
  std::byte* metadata(std::size_t token) const {
    return metadata_ + (token - first_) * metadata_bytes_;
  }
  const std::byte* source(std::size_t token) const {
    return static_cast<const std::byte*>(call_.args.x) + token * call_.format.source_bytes;
  }
  std::byte* cast(std::size_t token) const {
    return cast_rows_ + (token - first_) * call_.format.bytes;
  }

  const DispatchCall& call_;
  bool casts_;
  std::size_t metadata_bytes_;
  std::byte* cast_rows_;
  std::byte* metadata_;
  std::size_t first_ = 0;
};

// The receive side of a dispatch. It unpacks records into the caller's buffers.
class RecordUnpacker {
 public:
  RecordUnpacker(const DispatchCall& call, const HostRoutes& routes)
      : call_(call),
        args_(call.args),
        routes_(routes),
        goes_past_caches_(call.format.bytes >= shortest_past_caches &&
                          routes.incoming.size() * call.format.bytes > larger_than_caches) {
    routes.require_rows(args_.recv_x, "recv_x");
    if (call.format.scale_items != 0) {
      routes.require_rows(args_.recv_scales.data, "recv_scales.data");
    }
    if (args_.with_weights != 0) {
      routes.require_rows(args_.recv_topk_weights, "recv_topk_weights");
    }
  }

  void unpack(Rank source, std::size_t entry, TokenRecord record) const {
    const std::span<const std::int64_t> rows = routes_.rows_of(entry);
    const std::byte* weights = record.metadata + scale_bytes(call_);
    for (std::uint32_t slot = 0; slot < rows.size(); ++slot) {
      if (rows[slot] == no_row) {
        continue;
      }
      write_row(rows[slot], record);
      write_source(rows[slot], static_cast<std::int32_t>(source), routes_.incoming.token(entry));
      if (routes_.by_rank()) {
        write_slots(entry, weights);
        return;
      }
      write_index(rows[slot], static_cast<std::int32_t>(slot));
      if (args_.with_weights != 0) {
        std::memcpy(args_.recv_topk_weights + rows[slot], weights + slot * sizeof(float),
                    sizeof(float));
      }
    }
  }

  // Marks the rows that hold no token.
  void pad() const {
    const RecvLayout& layout = routes_.recv_layout;
    const bool zeroes_unused = args_.zero_unused != 0;
    if (routes_.by_rank()) {
      for (std::size_t at = routes_.report.num_rows * routes_.top_k;
           at < layout.capacity * routes_.top_k; ++at) {
        write_index(at, no_expert);
      }
    } else {
      for (const RowGroup& group : routes_.groups.span()) {
        write_padding(group.end,
                      std::min(zeroes_unused ? group.next : group.padded_end, group.limit));
      }
    }
    if (zeroes_unused) {
      write_padding(routes_.report.num_rows, layout.capacity);
    }
  }

 private:
  static constexpr std::size_t shortest_past_caches = kib;  // Each non-temporal copy needs a fence.

  std::byte* received(std::size_t row) const {
    return static_cast<std::byte*>(args_.recv_x) + row * call_.format.bytes;
  }

  ScaleItem* received_scale(std::size_t row, std::size_t item) const {
    return &scale_at(args_.recv_scales, row, item) + call_.scale_gaps.before(row);
  }

  void write_row(std::size_t row, TokenRecord record) const {
    if (goes_past_caches_) {
      copy_past_caches({received(row), call_.format.bytes}, {record.row, call_.format.bytes});
    } else {
      std::memcpy(received(row), record.row, call_.format.bytes);
    }
    for (std::size_t item = 0; item < call_.format.scale_items; ++item) {
      std::memcpy(received_scale(row, item), record.metadata + item * sizeof(ScaleItem),
                  sizeof(ScaleItem));
    }
  }

  void write_padding(std::size_t first, std::size_t end) const {
    const std::size_t weights = args_.with_weights == 0 ? 0 : routes_.by_rank() ? routes_.top_k : 1;
    for (std::size_t row = first; row < end; ++row) {
      std::memset(received(row), 0, call_.format.bytes);
      for (std::size_t item = 0; item < call_.format.scale_items; ++item) {
        *received_scale(row, item) = 0;
      }
      std::fill_n(args_.recv_topk_weights + row * weights, weights, 0.0F);
      write_source(row, -1, -1);
    }
  }

  void write_source(std::size_t row, std::int32_t rank, std::int64_t token) const {
    if (args_.recv_source != nullptr) {
      args_.recv_source[2 * row] = rank;
      args_.recv_source[2 * row + 1] = static_cast<std::int32_t>(token);
    }
  }

  // For the BY_RANK layout only, where an entry's index is its row.
  void write_slots(std::size_t entry, const std::byte* weights) const {
    for (std::uint32_t slot = 0; slot < routes_.top_k; ++slot) {
      const std::size_t at = entry * routes_.top_k + slot;
      const std::int32_t expert = routes_.incoming.experts(entry)[slot];
      const bool here = routes_.is_on(routes_.rank, expert);
      write_index(at,
                  here ? static_cast<std::int32_t>(routes_.placement.local(expert)) : no_expert);
      if (args_.with_weights != 0) {
        float weight = 0;
        std::memcpy(&weight, weights + slot * sizeof weight, sizeof weight);
        args_.recv_topk_weights[at] = here ? weight : 0;
      }
    }
  }

  void write_index(std::size_t at, std::int32_t local) const {
    if (args_.recv_topk_idx == nullptr) {
      return;
    }
    if (call_.handle.plan.routing.index_type == UCC_DT_INT64) {
      static_cast<std::int64_t*>(args_.recv_topk_idx)[at] = local;
    } else {
      static_cast<std::int32_t*>(args_.recv_topk_idx)[at] = local;
    }
  }

  const DispatchCall& call_;
  const stretto_ep_dispatch_args_t& args_;
  const HostRoutes& routes_;
  bool goes_past_caches_;
};

}  // namespace stretto::ep

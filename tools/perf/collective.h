// One of UCC's collectives at one size.
#pragma once

#include <memory>
#include <optional>

#include "perf/flow.h"
#include "perf/mapped_buffer.h"
#include "perf/reference/peer.h"
#include "perf/sweep.h"

namespace stretto::perf {

// The workload that runs and checks one UCC collective at one size.
class Collective final : public Workload {
 public:
  // If `replayed` is not zero, `call` replays a CUDA graph of that many collectives.
  Collective(const Job& job, Op op, const Traffic& traffic, std::uint64_t replayed);

  // Has `peer` make the calls from now on, or with null Stretto.
  void use(Peer* peer) { peer_ = peer; }

  void call() override;
  void between_calls() override;
  std::uint64_t runs_per_call() const override { return std::max<std::uint64_t>(replayed_, 1); }
  void check(std::uint64_t round) override;
  std::uint64_t extent() const override { return std::max(input_count_, output_count_); }
  Row describe() const override;

 private:
  struct Place {
    const Buffer* buffer;
    std::size_t offset = 0;
  };

  struct Blocks {
    void append(std::uint64_t count);

    std::vector<std::uint64_t> counts;
    std::vector<std::uint64_t> displacements;
  };

  bool has_input() const { return flow_.rooting != Rooting::from_root || job_.rank() == root_; }
  bool has_output() const { return flow_.rooting != Rooting::to_root || job_.rank() == root_; }
  bool in_place() const { return job_.options().in_place && has_input() && has_output(); }
  Place input_place() const;
  Place output_place() const;

  void set_arguments();
  void set_buffers();
  void set_memory_handles();

  void capture();
  void start();
  void post();
  bool has_ended() const;
  void await_request();
  void trigger();
  void finish();
  void check_data(std::uint64_t round);
  void check_waiting(std::uint64_t round);

  const Job& job_;
  const Op op_;
  const Flow flow_;
  const Traffic& traffic_;
  const std::size_t element_bytes_;
  const std::uint64_t input_count_;
  const std::uint64_t output_count_;
  const std::uint64_t replayed_;
  Rank root_;
  Peer* peer_ = nullptr;

  Buffer src_;
  Buffer dst_;
  Blocks src_blocks_;
  Blocks dst_blocks_;
  std::optional<MappedBuffer> mapped_src_;
  std::optional<MappedBuffer> mapped_dst_;
  ucc_coll_args_t args_{};

  launch::Owned<ucc_ee> engine_{nullptr, ucc_ee_destroy};
  launch::Owned<ucc_coll_req> request_{nullptr, ucc_collective_finalize};
  std::function<void()> replay_;
  std::string choice_;
};

}  // namespace stretto::perf

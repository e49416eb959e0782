#include "perf/ep/network.h"

#include <algorithm>
#include <numeric>

namespace stretto::perf::ep {
namespace {

// The rank of `node` that exchanges messages with `src_rank`, chosen so that all ranks have as much
// to do.
Rank partner_on(const Workload& workload, Rank node, Rank src_rank) {
  std::vector<Rank> members;
  Rank local_rank_of_source = 0;
  for (Rank rank = 0; rank < workload.ranks(); ++rank) {
    if (workload.node_of(rank) == node) {
      members.push_back(rank);
    }
    local_rank_of_source +=
        rank < src_rank && workload.node_of(rank) == workload.node_of(src_rank) ? 1 : 0;
  }
  return members[(local_rank_of_source + workload.node_of(src_rank)) % members.size()];
}

std::uint8_t mark_of(Rank sender) { return 1 + sender % 255; }

}  // namespace

// A token for this rank's own expert is counted for this rank's node.
std::vector<Rank> find_nodes(const Job& job) {
  if (job.size() == 1) {
    return {0};
  }
  const auto expert = static_cast<std::int32_t>(job.rank());
  std::vector<std::int32_t> tokens_per_node(job.size());
  const stretto_ep_count_args_t args{.struct_size = sizeof args,
                                     .mem_type = UCC_MEMORY_TYPE_HOST,
                                     .routing = {&expert, UCC_DT_INT32, 1, 1, job.size()},
                                     .send_counts = {.tokens_per_node = tokens_per_node.data()}};
  ucc_coll_req_h request = nullptr;
  launch::check(stretto_ep_count_init(&args, &request, job.member().team()), "finding the nodes");
  launch::check(job.member().complete(request), "finding the nodes");
  return job.gather(
      static_cast<Rank>(std::ranges::find(tokens_per_node, 1) - tokens_per_node.begin()));
}

PlainMessages::Side::Side(std::vector<std::uint64_t> bytes_per_peer)
    : counts(std::move(bytes_per_peer)),
      offsets(counts.size()),
      bytes(std::reduce(counts.begin(), counts.end())) {
  std::exclusive_scan(counts.begin(), counts.end(), offsets.begin(), std::uint64_t{0});
}

ucc_coll_buffer_info_v_t PlainMessages::Side::info() {
  return {bytes.data(), counts.data(), offsets.data(), UCC_DT_UINT8, UCC_MEMORY_TYPE_HOST};
}

PlainMessages::PlainMessages(const Job& job, const Reference& reference, std::size_t payload_bytes)
    : job_(job) {
  const Workload& workload = reference.inputs().workload();
  std::vector<std::uint64_t> outward(job.size());
  std::vector<std::uint64_t> inward(job.size());
  for (Rank node = 0; node < workload.node_count(); ++node) {
    const bool is_remote = node != workload.node_of(job.rank());
    const std::uint64_t mine = is_remote ? reference.tokens_for_node(node) * payload_bytes : 0;
    outward[partner_on(workload, node, job.rank())] = mine;
    const std::vector<std::uint64_t> all = job.gather(mine);
    for (Rank src_rank = 0; src_rank < job.size(); ++src_rank) {
      inward[src_rank] += partner_on(workload, node, src_rank) == job.rank() ? all[src_rank] : 0;
    }
  }
  sent_ = Side(workload.dispatches ? outward : inward);
  received_ = Side(workload.dispatches ? inward : outward);
  std::ranges::fill(sent_.bytes, mark_of(job.rank()));
}

Work PlainMessages::work() {
  return {.finish = [this] {
    ucc_coll_args_t args{
        .mask = UCC_COLL_ARGS_FIELD_FLAGS,
        .coll_type = UCC_COLL_TYPE_ALLTOALLV,
        .flags = UCC_COLL_ARGS_FLAG_COUNT_64BIT | UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT};
    args.src.info_v = sent_.info();
    args.dst.info_v = received_.info();
    launch::check(job_.member().run(args), "sending plain messages");
  }};
}

void PlainMessages::verify() const {
  for (Rank peer = 0; peer < job_.size(); ++peer) {
    const std::uint8_t* first = received_.bytes.data() + received_.offsets[peer];
    if (std::any_of(first, first + received_.counts[peer],
                    [&](std::uint8_t byte) { return byte != mark_of(peer); })) {
      fail(UCC_ERR_NO_MESSAGE, "the plain message of rank {} is wrong on rank {}", peer,
           job_.rank());
    }
  }
}

}  // namespace stretto::perf::ep

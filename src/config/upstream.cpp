#include "config/upstream.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "config/values.h"

namespace stretto {
namespace {

// Upstream UCC's variables that share a prefix.
struct Family {
  std::string_view prefix;
  std::string_view names;
};

constexpr std::array families{
    Family{
        "",
        "PROFILE_MODE PROFILE_FILE PROFILE_LOG_SIZE LOG_FILE_SIZE LOG_FILE_ROTATE LOG_BUFFER "
        "LOG_DATA_SIZE LOG_PRINT_ENABLE LOG_LEVEL_TRIGGER CHECK_ASYMMETRIC_DT ESTIMATED_NUM_EPS "
        "LOCK_FREE_PROGRESS_Q ESTIMATED_NUM_PPN TEAM_IDS_POOL_SIZE INTERNAL_OOB THROTTLE_PROGRESS "
        "NET_DEVICES NODE_LOCAL_ID USE_TUNING MIN_TEAM_SIZE"},
    Family{"CL_BASIC_", "LOG_LEVEL TUNE"},
    Family{"CL_HIER_",
           "TLS NODE_SBGP_TLS NODE_LEADERS_SBGP_TLS NET_SBGP_TLS FULL_SBGP_TLS "
           "ALLTOALLV_SPLIT_NODE_THRESH ALLREDUCE_SPLIT_RAIL_PIPELINE ALLREDUCE_RAB_PIPELINE "
           "BCAST_2STEP_PIPELINE REDUCE_2STEP_PIPELINE"},
    Family{"TL_UCP_",
           "ALLGATHER_BATCHED_NUM_POSTS ALLTOALL_PAIRWISE_NUM_POSTS ALLTOALLV_PAIRWISE_NUM_POSTS "
           "ALLTOALLV_HYBRID_NUM_SCRATCH_SENDS ALLTOALLV_HYBRID_NUM_SCRATCH_RECVS "
           "ALLTOALLV_HYBRID_PAIRWISE_NUM_POSTS ALLTOALLV_HYBRID_BUFF_SIZE "
           "ALLTOALLV_HYBRID_CHUNK_BYTE_LIMIT ALLTOALL_ONESIDED_PERCENT_BW ALLTOALL_ONESIDED_ALG "
           "KN_RADIX BARRIER_KN_RADIX FANIN_KN_RADIX FANOUT_KN_RADIX ALLREDUCE_KN_RADIX "
           "ALLREDUCE_SLIDING_WIN_BUF_SIZE ALLREDUCE_SLIDING_WIN_PUT_WINDOW_SIZE "
           "ALLREDUCE_SLIDING_WIN_NUM_GET_BUFS ALLREDUCE_SRA_KN_RADIX ALLREDUCE_SRA_KN_PIPELINE "
           "REDUCE_SCATTER_KN_RADIX ALLGATHER_KN_RADIX BCAST_KN_RADIX BCAST_SAG_KN_RADIX "
           "REDUCE_KN_RADIX REDUCE_SRG_KN_PIPELINE REDUCE_SRG_KN_RADIX GATHER_KN_RADIX "
           "GATHERV_LINEAR_NUM_POSTS SCATTER_KN_RADIX SCATTER_KN_ENABLE_RECV_ZCOPY "
           "SCATTERV_LINEAR_NUM_POSTS REDUCE_AVG_PRE_OP REDUCE_SCATTER_RING_BIDIRECTIONAL "
           "REDUCE_SCATTERV_RING_BIDIRECTIONAL USE_TOPO RANKS_REORDERING PRECONNECT NPOLLS "
           "OOB_NPOLLS PRE_REG_MEM SERVICE_WORKER SERVICE_THROTTLING_THRESH LOCAL_COPY_TYPE "
           "MEMTYPE_COPY_ENABLE EXPORTED_MEMORY_HANDLE"},
    Family{"TL_CUDA_",
           "MAX_CONCURRENT SCRATCH_SIZE ALLGATHER_RING_MAX_RINGS ALLGATHER_RING_NUM_CHUNKS "
           "REDUCE_SCATTER_RING_MAX_RINGS TOPO_CACHE_ENABLE ALLTOALL_USE_COPY_ENGINE "
           "NVLS_SYMMETRIC_SIZE NVLS_SM_COUNT NVLS_THREADS"},
    Family{"TL_NCCL_", "SYNC BLOCKING LAZY_INIT"},
    Family{
        "TL_MLX5_",
        "ALLTOALL_ENABLE NET_DEVICES ASR_BARRIER DM_BUF_SIZE DM_BUF_NUM DM_HOST "
        "ALLTOALL_BLOCK_SIZE ALLTOALL_BLOCK_SHAPE ALLTOALL_FORCE_REGULAR ALLTOALL_SEND_BATCH_SIZE "
        "ALLTOALL_NUM_SERIALIZED_BATCHES ALLTOALL_NUM_BATCHES_PER_PASSAGE DC_THRESHOLD "
        "NUM_DCI_QPS QP_TIMEOUT QP_RETRY_COUNT QP_RNR_RETRY QP_RNR_TIMER QP_MAX_ATOMIC QP_SL"},
};

constexpr auto foreign_prefixes =
    std::to_array<std::string_view>({"CL_DOCA_UROM_", "EC_", "MC_", "TL_MLX5_MCAST_"});

constexpr auto transport_prefixes = std::to_array<std::string_view>(
    {"TL_CUDA_", "TL_MLX5_", "TL_NCCL_", "TL_RCCL_", "TL_SHARP_", "TL_UCP_"});

std::string_view prefix_among(std::string_view name, std::span<const std::string_view> prefixes) {
  const auto found = std::find_if(prefixes.begin(), prefixes.end(), [&](std::string_view prefix) {
    return name.starts_with(prefix);
  });
  return found == prefixes.end() ? std::string_view() : *found;
}

}  // namespace

bool is_upstream_setting(std::string_view name) {
  if (name.ends_with("_USE_TUNING") || name.ends_with("_MIN_TEAM_SIZE") ||
      !prefix_among(name, foreign_prefixes).empty()) {
    return true;
  }
  return std::any_of(families.begin(), families.end(), [&](const Family& family) {
    return name.starts_with(family.prefix) &&
           find_word(name.substr(family.prefix.size()), split(family.names, ' '));
  });
}

std::vector<std::string> upstream_settings() {
  std::vector<std::string> names{"*_MIN_TEAM_SIZE", "*_USE_TUNING"};
  for (const Family& family : families) {
    for (const std::string_view name : split(family.names, ' ')) {
      names.push_back(std::string(family.prefix).append(name));
    }
  }
  for (const std::string_view prefix : foreign_prefixes) {
    names.push_back(std::string(prefix).append("*"));
  }
  std::sort(names.begin(), names.end());
  return names;
}

bool is_for_ucx(std::string_view name) { return name.starts_with("UCX_"); }

bool names_the_install(std::string_view name) {
  return find_word(name, split("DIR HOME PATH ROOT VERSION", ' ')).has_value();
}

std::string_view upstream_transport_prefix(std::string_view name) {
  return prefix_among(name, transport_prefixes);
}

std::string as_transport_setting(std::string_view name) {
  return name.starts_with("CL_") ? std::string("TL_").append(name.substr(3)) : "";
}

}  // namespace stretto

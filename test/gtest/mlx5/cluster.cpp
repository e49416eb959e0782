#include "cluster.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sched.h>

#include <algorithm>
#include <map>

#include "../../nic_model/request.h"
#include "algorithms/harness/job.h"
#include "base/hash.h"

namespace stretto::test {
namespace {

constexpr std::size_t guard_bytes = 64;
constexpr std::uint8_t untouched = 0xee;

// Differs for each cluster of each test, whichever other tests run.
std::uint64_t next_seed() {
  static std::map<std::string, unsigned> clusters_by_test;
  const std::string test = testing::UnitTest::GetInstance()->current_test_info()->name();
  return hash_of(std::hash<std::string>()(test), ++clusters_by_test[test]);
}

}  // namespace

void ModelTest::SetUp() {
  ASSERT_NE(nic_model_shim_path(), nullptr);
  if (!nic_model::Model::can_run()) {
    GTEST_SKIP() << "this machine forbids process_vm_readv, which the NIC model needs";
  }
}

void ClusterTest::SetUp() {
  ModelTest::SetUp();
  SKIP_WITHOUT_UCX();
}

void enter_node(unsigned node) {
  setenv(nic_model::node_variable, std::to_string(node).c_str(), 1);
  // The model does not execute what UCX would post.
  setenv("UCX_MODULES", "^ib,rdmacm", 1);
  setenv("UCX_TLS", "self,sm,tcp", 1);
  setenv("MLX5_DEBUG_FILE", "/dev/null", 1);  // libmlx5 dumps each error completion.
}

nic_model::Report on_cluster(const Cluster& cluster,
                             const std::function<void(ClusterRank&)>& body) {
  Ranks node_of_rank;
  for (unsigned node = 0; node < cluster.node_sizes.size(); ++node) {
    node_of_rank.insert(node_of_rank.end(), cluster.node_sizes[node], node);
  }
  MemberOptions options{{{"NODE_MAP", fmt::format("{}", fmt::join(node_of_rank, ","))},
                         {"TL_MLX5_TUNE", "alltoall:inf"},
                         {"TL_MLX5_SELF_TEST_TIMEOUT", "120"},
                         {"TL_MLX5_PROBE_INTERVAL", "inf"},  // One might be left in flight.
                         {"TLS", "mlx5,ucp"}}};
  options.settings.insert(options.settings.end(), cluster.settings.begin(), cluster.settings.end());

  nic_model::Options model_options = cluster.model;
  model_options.seed = next_seed();
  SCOPED_TRACE(testing::Message() << "the cluster's first seed is " << model_options.seed);
  nic_model::Model model(model_options);
  on_bare_processes(node_of_rank.size(), [&](const ucc_oob_coll_t& oob) {
    const unsigned node = node_of_rank[oob.oob_ep];
    enter_node(node);
    if (std::ranges::count(cluster.ranks_without_nic, oob.oob_ep) != 0) {
      setenv("SYSFS_PATH", "/nonexistent", 1);
    }
    if (!cluster.memory_events) {
      setenv("UCX_MEM_EVENTS", "n", 1);
    }
    if (cluster.cpu_of_rank) {
      cpu_set_t cpus{};
      CPU_SET(cluster.cpu_of_rank(oob.oob_ep), &cpus);
      ASSERT_EQ(sched_setaffinity(0, sizeof cpus, &cpus), 0);
    }
    ClusterRank self(oob, options, model, node);
    body(self);
    if (!cluster.loses_a_rank) {
      self.oob_barrier();
    }
  });
  model.stop();
  const nic_model::Report& report = model.report();
  if (!cluster.breaks) {
    EXPECT_EQ(report.violations, 0U) << report.first_violation.data();
    EXPECT_EQ(report.stalled_wqes, 0U);
    EXPECT_EQ(report.leaked_objects, 0U);
  }
  return report;
}

bool ClusterRank::anywhere(bool mine) const {
  return std::ranges::count(launch::oob_gather<char>(oob(), mine ? 1 : 0), 1) != 0;
}

void ClusterRank::set_model(const std::function<void(nic_model::Options&)>& change) const {
  oob_barrier();
  if (rank() == 0) {
    change(model.options());
  }
  oob_barrier();
}

Subteam::Subteam(const ClusterRank& self, Ranks ranks)
    : self(self),
      members(std::move(ranks)),
      rank(std::ranges::find(members, self.rank()) - members.begin()) {
  handle = self.make_team({.mask = UCC_TEAM_PARAM_FIELD_EP | UCC_TEAM_PARAM_FIELD_EP_RANGE |
                                   UCC_TEAM_PARAM_FIELD_EP_MAP,
                           .ep = rank,
                           .ep_range = UCC_COLLECTIVE_EP_RANGE_CONTIG,
                           .ep_map = launch::map_of(members)});
}

Subteam::Subteam(const ClusterRank& self) : Subteam(self, all_ranks(self.size())) {
  self.oob_barrier();
}

Subteam::Subteam(const ClusterRank& self, ucc_team_h first)
    : self(self), members(all_ranks(self.size())), rank(self.rank()), handle(first) {}

Subteam::~Subteam() {
  if (handle != self.team()) {
    EXPECT_EQ(ucc_team_destroy(handle), UCC_OK);
  }
}

void Subteam::barrier() const {
  EXPECT_EQ(self.run({.coll_type = UCC_COLL_TYPE_BARRIER}, handle), UCC_OK);
}

nic_model::Counts counted(const Subteam& team, const std::function<void()>& work) {
  using nic_model::Counts;
  const Counts& now = team.self.model.report().nodes[team.self.node];
  team.barrier();
  const Counts before = now;
  team.barrier();
  work();
  team.barrier();
  const Counts done{now.wqes - before.wqes,
                    now.messages - before.messages,
                    now.transposes - before.transposes,
                    now.umrs - before.umrs,
                    now.waits - before.waits,
                    now.dc_messages - before.dc_messages,
                    now.registrations - before.registrations,
                    now.probes - before.probes,
                    now.writes_from_device_memory - before.writes_from_device_memory,
                    now.dma_bufs - before.dma_bufs};
  team.barrier();
  return done;
}

Alltoall::Alltoall(const Subteam& team, std::size_t message, const Variant& variant)
    : team_(team), message_(message) {
  const std::size_t bytes = team.members.size() * message;
  const std::size_t room = storage_bytes(team.members.size(), message);
  own_storage_.resize(variant.storage == nullptr ? room : 0);
  storage_ = {variant.storage == nullptr ? own_storage_.data() : variant.storage, room};
  receive_ = storage_.subspan(guard_bytes + variant.misalignment, bytes);
  send_ = variant.in_place
              ? receive_
              : storage_.subspan(3 * guard_bytes + bytes - variant.misalignment, bytes);
  ucc_coll_args_t args{.mask = UCC_COLL_ARGS_FIELD_FLAGS, .coll_type = UCC_COLL_TYPE_ALLTOALL};
  args.src.info = {bytes != 0 ? send_.data() : nullptr, bytes, UCC_DT_UINT8, UCC_MEMORY_TYPE_HOST};
  args.dst.info = {bytes != 0 ? receive_.data() : nullptr, bytes, UCC_DT_UINT8,
                   UCC_MEMORY_TYPE_HOST};
  args.flags = (variant.in_place ? UCC_COLL_ARGS_FLAG_IN_PLACE : 0) |
               (variant.persistent ? UCC_COLL_ARGS_FLAG_PERSISTENT : 0) |
               (variant.timeout != 0 ? UCC_COLL_ARGS_FLAG_TIMEOUT : 0);
  args.timeout = variant.timeout;
  if (ucc_collective_init(&args, &request_, team.handle) != UCC_OK) {
    request_ = nullptr;
  }
}

Alltoall::~Alltoall() {
  if (request_ != nullptr) {
    EXPECT_EQ(ucc_collective_finalize(request_), UCC_OK);
  }
}

std::size_t Alltoall::storage_bytes(std::size_t ranks, std::size_t message) {
  return 2 * ranks * message + 3 * guard_bytes;
}

std::string Alltoall::choice() const {
  if (request_ == nullptr) {
    return "";
  }
  const auto [transport, algorithm] = launch::choice_of(request_);
  return fmt::format("{} {}", transport, algorithm);
}

std::uint8_t Alltoall::expected(unsigned from, unsigned to, std::size_t byte) const {
  return static_cast<std::uint8_t>(hash_of(from, to, message_, posts_, byte / 8) >> byte % 8 * 8);
}

void Alltoall::post() {
  ++posts_;
  std::ranges::fill(storage_, untouched);
  for (std::size_t byte = 0; byte < send_.size(); ++byte) {
    send_[byte] = expected(team_.rank, byte / message_, byte % message_);
  }
  launch::check(ucc_collective_post(request_), "posting an alltoall");
}

bool Alltoall::is_right() const {
  std::vector<std::uint8_t> right(storage_.size(), untouched);
  for (std::size_t byte = 0; byte < receive_.size(); ++byte) {
    const unsigned peer = byte / message_;
    right[&send_[byte] - storage_.data()] = expected(team_.rank, peer, byte % message_);
    right[&receive_[byte] - storage_.data()] = expected(peer, team_.rank, byte % message_);
  }
  return std::ranges::equal(right, storage_);
}

void Alltoall::check() {
  post();
  EXPECT_EQ(wait(), UCC_OK) << message_ << " bytes by " << choice();
  EXPECT_TRUE(is_right()) << message_ << " bytes by " << choice();
}

std::string check_alltoall(const Subteam& team, std::size_t message, const Variant& variant) {
  Alltoall call(team, message, variant);
  call.check();
  return call.choice();
}

}  // namespace stretto::test

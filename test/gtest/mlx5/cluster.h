// Runs a test's ranks on model nodes, and checks their alltoalls.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "../../nic_model/model.h"
#include "support/processes.h"

namespace stretto::test {

using Ranks = std::vector<unsigned>;

// The two algorithms, as the log names them.
inline constexpr const char* transposed = "mlx5 transpose";
inline constexpr const char* direct = "mlx5 key_to_key";

// Skips where the model cannot run.
class ModelTest : public testing::Test {
 protected:
  void SetUp() override;
};

// Also skips where no transport can form a team between nodes.
class ClusterTest : public ModelTest {
 protected:
  void SetUp() override;
};

// Puts this process on a model node, before it opens the library.
void enter_node(unsigned node);

// The nodes, settings and faults of one test run.
struct Cluster {
  Ranks node_sizes;
  launch::Settings settings = {};
  nic_model::Options model = {};
  bool breaks = false;  // The test makes the NICs fail, so they may report violations and stalls.
  bool loses_a_rank = false;
  Ranks ranks_without_nic = {};
  bool memory_events = true;
  std::function<unsigned(unsigned rank)> cpu_of_rank = {};  // Binds the ranks, if set.
};

class ClusterRank;
// Each run gets a seed of its own. Unless the cluster `breaks`, the model must report no violation,
// stall or leak.
nic_model::Report on_cluster(const Cluster& cluster, const std::function<void(ClusterRank&)>& body);

// One rank of a cluster, with access to the model.
class ClusterRank : public Member {
 public:
  ClusterRank(const ucc_oob_coll_t& oob, const MemberOptions& options, nic_model::Model& model,
              unsigned node)
      : Member(oob, options), options(options), model(model), node(node) {}

  // These two are collective over the whole cluster.
  bool anywhere(bool mine) const;
  // Changes the model's options while nothing is in flight.
  void set_model(const std::function<void(nic_model::Options&)>& change) const;

  const MemberOptions& options;
  nic_model::Model& model;
  const unsigned node;
};

// A team of some of the cluster's ranks, in the order given. Only they make it.
class Subteam {
 public:
  Subteam(const ClusterRank& self, Ranks members);
  explicit Subteam(const ClusterRank& self);           // A new team of all, who then meet.
  Subteam(const ClusterRank& self, ucc_team_h first);  // Borrows the team that `self` came with.
  Subteam(const Subteam&) = delete;
  ~Subteam();

  void barrier() const;

  const ClusterRank& self;
  Ranks members;
  unsigned rank;
  ucc_team_h handle;
};

// What this rank's node executed during `work`. Collective over `team`.
nic_model::Counts counted(const Subteam& team, const std::function<void()>& work);

// The options of one alltoall.
struct Variant {
  bool in_place = false;
  bool persistent = false;
  std::size_t misalignment = 0;
  double timeout = 0;
  std::uint8_t* storage = nullptr;  // For both buffers, if the test supplies them.
};

// One request, with guard bytes around its buffers.
class Alltoall {
 public:
  Alltoall(const Subteam& team, std::size_t message, const Variant& variant = {});
  Alltoall(const Alltoall&) = delete;
  ~Alltoall();

  static std::size_t storage_bytes(std::size_t ranks, std::size_t message);

  // Such as "mlx5 transpose", or empty if no transport took the call.
  std::string choice() const;
  // Each post sends other data.
  void post();
  ucc_status_t wait() const { return team_.self.wait(request_); }
  bool has_ended() const { return ucc_collective_test(request_) != UCC_INPROGRESS; }
  bool is_right() const;
  std::vector<std::uint8_t> received() const { return {receive_.begin(), receive_.end()}; }
  // Posts and waits, and expects the right result.
  void check();

 private:
  std::uint8_t expected(unsigned from, unsigned to, std::size_t byte) const;

  const Subteam& team_;
  std::size_t message_;
  std::vector<std::uint8_t> own_storage_;
  std::span<std::uint8_t> storage_;
  std::span<std::uint8_t> send_;
  std::span<std::uint8_t> receive_;
  unsigned posts_ = 0;
  ucc_coll_req_h request_ = nullptr;
};

// Checks one alltoall, and returns its `choice`.
std::string check_alltoall(const Subteam& team, std::size_t message, const Variant& variant = {});

}  // namespace stretto::test

// A rank of a job that masks, for the tests of rejoining. Unlike a Rig, it may lack an OOB.
#pragma once

#include <stretto/faults.h>
#include <stretto/rejoin.h>

#include "ep/rig.h"
#include "support/store.h"

namespace stretto::test {

inline void expect_error(ucc_status_t status, ucc_status_t wanted, const char* words) {
  EXPECT_EQ(status, wanted);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, words, stretto_last_error());
}

inline bool spans_nodes(std::string_view transport) {
  return transport == "hier" || transport == "internode";
}

// One process of a serving loop. On a GPU its steps are replays of graphs that it captures once.
class Server : NonMovable {
 public:
  static constexpr Rank ranks = 3;
  static constexpr std::uint64_t everyone = (1 << ranks) - 1;

  // Without `oob` it has no team until `replace`. If the transport spans nodes, ranks 0 and 1 begin
  // on node 0, and rank 2 on node 1.
  Server(std::string_view transport, FolderStore& store, Rank rank,
         const ucc_oob_coll_t* oob = nullptr, std::optional<Rank> node = std::nullopt);

  ucc_context_h context() const { return context_.get(); }
  ucc_team_h team() const { return team_.get(); }
  Rank rank() const { return rank_; }
  stretto_ep_unique_id_t id() const;
  // A bit for each rank. On a GPU the stream's copy must equal the host's.
  std::uint64_t masked() const;

  void replace(const stretto_ep_unique_id_t& id);
  void destroy_team();
  // Both return a bit for each admitted rank.
  std::uint64_t rejoin(double timeout_seconds = 100) const;
  std::uint64_t admit() const;

  // Runs each layer on the inputs of step `number`, for a team that lacks the `masked` ranks.
  void run_layers(std::uint64_t number, std::uint64_t masked);
  void check_results() const;
  // Both of those. The mask must be `masked` afterwards.
  void step(std::uint64_t number, std::uint64_t masked);
  Batch& first_batch();
  ucc_status_t run(const Request& request) const;

 private:
  struct Layer {
    std::unique_ptr<Batch> batch;
    Request dispatch;
    Request combine;
    std::function<void()> replay = {};
  };

  void make_layers();
  void run_layer(Layer& layer) const;
  ucc_status_t wait(const Request& request) const;

  FolderStore& store_;
  bool spans_nodes_;
  Rank rank_;
  std::optional<perf::Gpu> gpu_;
  launch::Owned<ucc_lib_info> library_;
  launch::Owned<ucc_context> context_;
  launch::Owned<ucc_team> team_{nullptr, ucc_team_destroy};
  std::shared_ptr<void> mask_on_gpu_;
  std::vector<Layer> layers_;
};

}  // namespace stretto::test

// A rank of a job that masks, for the tests of rejoining. Unlike a Rig, it may lack an OOB.
#pragma once

#include <stretto/rejoin.h>

#include "ep/rig.h"

namespace stretto::test {

// One process of a serving loop. On a GPU its steps are replays of graphs that it captures once.
class Server : NonMovable {
 public:
  static constexpr Rank ranks = 3;
  static constexpr std::uint64_t everyone = (1 << ranks) - 1;

  // Without `oob` it has no team until `replace`.
  Server(std::string_view transport, Rank rank, const ucc_oob_coll_t* oob = nullptr);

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

  Rank rank_;
  std::optional<perf::Gpu> gpu_;
  launch::Owned<ucc_lib_info> library_;
  launch::Owned<ucc_context> context_;
  launch::Owned<ucc_team> team_{nullptr, ucc_team_destroy};
  std::shared_ptr<void> mask_on_gpu_;
  std::vector<Layer> layers_;
};

}  // namespace stretto::test

// Count and plan on a team that spans nodes. A survey follows each.
#include "components/tl/cuda/across/atlas.h"
#include "components/tl/cuda/across/far_routes.h"
#include "components/tl/cuda/across/far_team.h"
#include "components/tl/cuda/plan_tasks.h"

namespace stretto::gpu {
namespace {

// The survey writes `tokens_per_node`, and so takes it from the kernel before it.
SurveyParams survey_of(const Geography& geography, const SharedRouting& routing,
                       stretto_ep_send_counts_t& counts) {
  return {.geography = geography,
          .routing = routing,
          .experts_per_rank = routing.experts_per_rank,
          .tokens_per_node = std::exchange(counts.tokens_per_node, nullptr)};
}

class FarCountTask final : public CountTask {
 public:
  FarCountTask(Team& team, Call& call, Device& device)
      : CountTask(team, call, device),
        geography_(Atlas(team.nodes(), team.size()).seen_from(team.rank())) {}

 private:
  void enqueue_count(const CountParams& given, const LaunchShape& shape) override {
    CountParams params = given;
    const SurveyParams survey = survey_of(geography_, params.routing, params.send_counts);
    launch(count_kernel(), params, shape);
    if (survey.tokens_per_node != nullptr) {
      launch(survey_kernel(), survey, {1, survey_threads});
    }
  }

  Geography geography_;
};

class FarPlanTask final : public PlanTask {
 public:
  FarPlanTask(Team& team, Call& call, Harbour& harbour, bool low_latency)
      : PlanTask(
            team, call, harbour.binding(), low_latency,
            std::make_unique<FarRoutes>(harbour, checked_handle(call, harbour.binding().device()))),
        harbour_(harbour) {
    if (handle_.masks) {
      fail(UCC_ERR_NOT_SUPPORTED, "masking is enabled, but GPU memory has it only within a node");
    }
    const std::uint64_t needed =
        std::uint64_t{2} * (1 + harbour.geography().most_berths) *
        tally_parcel_bytes({handle_.plan.routing.num_experts, team.size()});
    require(needed <= std::uint64_t{2} * binding().fabric_for(call).half_window_bytes,
            "{} experts need a UCC_TL_CUDA_WINDOW_SIZE of at least {}",
            handle_.plan.routing.num_experts, round_up(needed, 2 * line_bytes));
  }

 private:
  void enqueue_plan(const PlanParams& near, LaunchShape shape) override {
    const auto& routes = static_cast<const FarRoutes&>(*handle_.routes);
    const Geography& geography = harbour_.geography();
    FarPlanParams params{near, harbour_.ferry_for(routes.ledger(), near.fabric.signature)};
    params.plan.table.routes = routes.all_routes();
    SurveyParams survey = survey_of(geography, near.routing, params.plan.plan.send_counts);
    survey.routes = routes.all_routes();
    survey.near_routes = near.table.routes;
    survey.places = routes.places();
    survey.ledger = routes.ledger();
    launch(far_plan_kernel(near.table.by_rank), params, shape);
    launch(survey_kernel(), survey, {std::min(geography.nodes, routes.blocks()), survey_threads});
  }

  Harbour& harbour_;
};

}  // namespace

std::unique_ptr<Task> make_far_count(Team& team, Call& call, Device& device) {
  return std::make_unique<FarCountTask>(team, call, device);
}

std::unique_ptr<Task> make_far_plan(Team& team, Call& call, Harbour& harbour, bool low_latency) {
  return std::make_unique<FarPlanTask>(team, call, harbour, low_latency);
}

}  // namespace stretto::gpu

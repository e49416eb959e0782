// Series of calls: reused handles, split phases, graphs and a soak.
#include <chrono>
#include <thread>

#include "base/hash.h"
#include "ep/rig.h"
#include "perf/ep/cuda.h"

namespace stretto::test {
namespace {

using Batches = std::vector<std::unique_ptr<Batch>>;

// A batch whose routing may change from round to round, with requests that are posted again.
class Layer {
 public:
  Layer(Rig& rig, Workload workload, Path path) : rig_(rig) {
    workload.capacity_factor = any_routing;
    batch_ = rig.make(workload, path);
    dispatch_ = batch_->dispatch();
    combine_ = batch_->combine();
  }

  Batch& batch() const { return *batch_; }
  std::array<const Request*, 3> requests() const {
    return {&batch_->plan(), &dispatch_, &combine_};
  }

  void post_all() const {
    for (const Request* request : requests()) {
      post(*request);
    }
  }
  void finish_all() const {
    for (const Request* request : requests()) {
      rig_.finish(*request);
    }
  }

  // Returns what replays the three calls.
  std::function<void()> capture_all() const {
    auto replay = capture(rig_.gpu().stream(), [this] { post_all(); });
    finish_all();
    return replay;
  }

 private:
  Rig& rig_;
  std::unique_ptr<Batch> batch_;
  Request dispatch_{nullptr, ucc_collective_finalize};
  Request combine_{nullptr, ucc_collective_finalize};
};

// Some ranks count and others do not, so a count that communicated would hang or be mismatched.
void count_alone(Rig& rig, stretto_ep_layout_t layout, Path path) {
  Workload workload = rig.workload(layout, 300);
  workload.extras = Extras::all;
  workload.hidden = 8;
  workload.tokens.back() = 0;
  const auto batch = rig.make(workload, path);
  if (rig.rank() != 1) {
    rig.complete(batch->count());
    Rig::expect([&] { batch->verify(counted); });
  }
  rig.check(*batch);

  workload.bad_index = -7;
  const auto spoilt = rig.make(workload, path);
  const Request count = spoilt->count();
  post(count);
  EXPECT_EQ(rig.wait(count), rig.rank() == 0 ? UCC_ERR_INVALID_PARAM : UCC_OK);
  Rig::expect([&] { spoilt->verify(counted); });
}

// Combine may come first, as in a backward pass, and topk_idx is gone by then.
void reuse_a_handle(Rig& rig, stretto_ep_layout_t layout, Path path) {
  const auto batch = rig.make(rig.workload(layout), path);
  rig.plan(*batch);
  for (std::uint64_t round = 1; round <= 3; ++round) {
    batch->load({.routing = 0, .payload = round});
    rig.complete(batch->combine());
    Rig::expect([&] { batch->verify(combined); });
    rig.complete(batch->dispatch());
    Rig::expect([&] { batch->verify(dispatched | combined); });
  }
}

void add_up_the_load(Rig& rig, stretto_ep_layout_t layout, Path path) {
  Workload workload = rig.workload(layout);
  workload.extras = Extras::all;
  const auto batch = rig.make(workload, path);
  constexpr unsigned plans = 3;
  for (unsigned plan = 0; plan < plans; ++plan) {
    rig.plan(*batch);
  }
  Rig::expect([&] { batch->verify(planned, plans); });
}

// With no room to spare for round 0, later rounds overflow on some ranks and fit on others.
void plan_again_after_overflows(Rig& rig, stretto_ep_layout_t layout, Path path) {
  Workload workload = rig.workload(layout);
  workload.capacity_factor = 1;
  workload.drops_overflow = true;
  const auto batch = rig.make(workload, path);
  for (const std::uint64_t round : {1, 2, 3, 0}) {
    batch->load({round, round});
    rig.check(*batch);
  }
}

// Each half of one micro-batch is posted between the halves of the other.
void overlap_two_micro_batches(Rig& rig, stretto_ep_layout_t layout, Path path) {
  Batches batches;
  for (int number = 0; number < 2; ++number) {
    batches.push_back(rig.make(rig.workload(layout, 100), path));
    rig.plan(*batches.back());
  }
  Batch& first = *batches[0];
  Batch& second = *batches[1];
  constexpr auto send = STRETTO_EP_PHASE_SEND;
  constexpr auto receive = STRETTO_EP_PHASE_RECEIVE;
  const std::array calls{first.dispatch(send),    second.dispatch(send),    first.dispatch(receive),
                         first.combine(send),     second.dispatch(receive), second.combine(send),
                         second.combine(receive), first.combine(receive)};
  for (const bool waits_between : {false, true}) {
    for (const auto& batch : batches) {
      batch->load({.routing = 0, .payload = waits_between ? 2U : 1U});
    }
    for (const Request& call : calls) {
      waits_between ? rig.complete(call) : post(call);
    }
    // The ends of the RECEIVE halves alone must make the results whole.
    rig.finish(calls[6]);
    rig.finish(calls[7]);
    for (const auto& batch : batches) {
      Rig::expect([&] { batch->verify(dispatched | combined); });
    }
    for (const Request& call : calls) {
      rig.finish(call);
    }
  }
}

// A deep model plans every layer going forward, and uses the handles again going back.
void keep_many_handles(Rig& rig) {
  Batches layers;
  while (layers.size() < 96) {
    for (const Path path : rig.paths()) {
      layers.push_back(rig.make(rig.workload(layouts[rig.draw(layouts.size())], 8), path));
      rig.plan(*layers.back());
    }
  }
  for (; !layers.empty(); layers.pop_back()) {
    Batch& layer = *layers.back();
    rig.complete(layer.dispatch());
    rig.complete(layer.combine());
    Rig::expect([&] { layer.verify(everything); });
  }
}

void on_each_layout_and_path(Rig& rig, const char* name,
                             void (*scenario)(Rig&, stretto_ep_layout_t, Path)) {
  SCOPED_TRACE(name);
  for (const stretto_ep_layout_t layout : layouts) {
    for (const Path path : rig.paths()) {
      scenario(rig, layout, path);
    }
  }
}

TEST_P(OnEachTransport, HandlesServeAnySeriesOfCalls) {
  on_ranks(4, [](Rig& rig) {
    on_each_layout_and_path(rig, "reusing a handle", reuse_a_handle);
    on_each_layout_and_path(rig, "counting alone", count_alone);
    on_each_layout_and_path(rig, "adding up the load", add_up_the_load);
    on_each_layout_and_path(rig, "planning again", plan_again_after_overflows);
    keep_many_handles(rig);
    on_each_layout_and_path(rig, "two micro-batches", overlap_two_micro_batches);
  });
}

template <std::uint64_t token_limit>
void replay_a_graph(Rig& rig, stretto_ep_layout_t layout, Path path) {
  Workload workload = rig.workload(layout, token_limit);
  workload.cast = rig.draw(2) == 0 ? STRETTO_EP_CAST_FP8 : STRETTO_EP_CAST_NONE;
  const Layer layer(rig, workload, path);
  const auto eager = rig.make(rig.workload(layout), path);
  layer.post_all();
  layer.finish_all();
  const auto replay = layer.capture_all();
  for (std::uint64_t round = 1; round <= 5; ++round) {
    layer.batch().load({round, round});
    const unsigned replays = round == 4 ? 3 : 1;
    for (unsigned number = 0; number < replays; ++number) {
      replay();
    }
    rig.gpu().synchronize();
    Rig::expect([&] { layer.batch().verify(everything, replays); });
    Rig::expect([&] { layer.batch().verify_plan(UCC_OK); });
    if (round == 2) {
      rig.check(*eager);
    }
  }
}

// A graph has no request to report through, so the handle counts the dropped rows.
void overflow_in_a_graph(Rig& rig, stretto_ep_layout_t layout, Path path) {
  Workload workload = rig.workload(layout, 40);
  workload.capacity_factor = 1;
  workload.drops_overflow = true;
  const auto batch = rig.make(workload, path);
  rig.check(*batch);
  const std::array calls{batch->dispatch(), batch->combine()};
  const auto replay = capture(rig.gpu().stream(), [&] {
    post(batch->plan());
    post(calls[0]);
    post(calls[1]);
  });
  for (const Request* request : {&batch->plan(), &calls[0], &calls[1]}) {
    rig.finish(*request);
  }
  for (const std::uint64_t round : {1, 2, 0}) {
    batch->load({round, round});
    replay();
    rig.gpu().synchronize();
    Rig::expect([&] { batch->verify(everything); });
    Rig::expect([&] { batch->verify_plan(UCC_OK); });
  }
}

// Both halves of two calls in one graph, with a third call between them.
void replay_split_calls(Rig& rig, stretto_ep_layout_t layout, Path path) {
  std::vector<Layer> layers;
  for (int number = 0; number < 3; ++number) {
    layers.emplace_back(rig, rig.workload(layout, 100), path);
  }
  Batch& first = layers[0].batch();
  Batch& second = layers[1].batch();
  const std::array halves{
      first.dispatch(STRETTO_EP_PHASE_SEND), second.combine(STRETTO_EP_PHASE_SEND),
      second.combine(STRETTO_EP_PHASE_RECEIVE), first.dispatch(STRETTO_EP_PHASE_RECEIVE)};
  const auto replay = capture(rig.gpu().stream(), [&] {
    post(first.plan());
    post(second.plan());
    post(halves[0]);
    post(halves[1]);
    layers[2].post_all();
    post(halves[2]);
    post(halves[3]);
  });
  for (std::uint64_t round = 1; round <= 3; ++round) {
    for (const Layer& layer : layers) {
      layer.batch().load({round, round});
    }
    replay();
    rig.gpu().synchronize();
    Rig::expect([&] { first.verify(planned | dispatched); });
    Rig::expect([&] { second.verify(planned | combined); });
    Rig::expect([&] { layers[2].batch().verify(everything); });
  }
  for (const Request& half : halves) {
    rig.finish(half);
  }
  rig.finish(first.plan());
  rig.finish(second.plan());
  layers[2].finish_all();
}

// A dispatch follows the next micro-batch's plan, so a rank could run ahead of both.
void plan_ahead(Rig& rig, stretto_ep_layout_t layout, Path path) {
  const Layer first(rig, rig.workload(layout, 3), path);
  const Layer second(rig, rig.workload(layout, 3), path);
  const auto [plan, dispatch, combine] = first.requests();
  const std::array calls{plan, combine, &second.batch().plan(), dispatch};
  const auto replay = capture(rig.gpu().stream(), [&] {
    for (const Request* call : calls) {
      post(*call);
    }
  });
  constexpr unsigned replays = 500;
  for (unsigned number = 0; number < replays; ++number) {
    replay();
  }
  rig.gpu().synchronize();
  Rig::expect([&] { first.batch().verify(everything, replays); });
  for (const Request* call : calls) {
    rig.finish(*call);
  }
}

TEST_P(OnEachTransport, GraphsReplayWithNewRouting) {
  if (!on_gpu()) {
    GTEST_SKIP() << "host memory has no graphs";
  }
  on_ranks(3, [](Rig& rig) {
    on_each_layout_and_path(rig, "replaying", replay_a_graph<40>);
    on_each_layout_and_path(rig, "replaying a few tokens", replay_a_graph<3>);
    if (!rig.spans_gpu_nodes()) {
      on_each_layout_and_path(rig, "planning ahead", plan_ahead);
    }
    on_each_layout_and_path(rig, "overflowing", overflow_in_a_graph);
    on_each_layout_and_path(rig, "replaying halves", replay_split_calls);
  });
}

// Chunks hold a few tokens, so that calls take more rounds than a queue has room for.
TEST_F(GpuNodes, OfAnyShapeWork) {
  using Nodes = std::vector<Rank>;
  for (const Nodes& nodes :
       {Nodes{0, 0, 0, 1}, Nodes{0, 0, 1, 1, 2, 2, 3, 3}, Nodes{0, 0, 0, 0, 1, 1, 1, 1}}) {
    SCOPED_TRACE(testing::PrintToString(nodes));
    on_bare_processes(nodes.size(), [&](const ucc_oob_coll_t& oob) {
      Rig rig(oob, "internode", nodes, {{{"TL_CUDA_PARCEL_SIZE", "32k"}}});
      for (const stretto_ep_layout_t layout : layouts) {
        // No rank is empty, then one is, and then a whole node.
        for (const Rank empty_ranks : {0U, 1U, rig.size() / 2}) {
          Workload workload = rig.workload(layout, 300);
          workload.hidden = 1024;
          workload.cast = rig.draw(2) == 0 ? STRETTO_EP_CAST_FP8 : STRETTO_EP_CAST_NONE;
          std::fill_n(workload.tokens.rbegin(), empty_ranks, 0);
          rig.check_on_each_path(workload);
        }
      }
      on_each_layout_and_path(rig, "replaying", replay_a_graph<40>);
      on_each_layout_and_path(rig, "replaying halves", replay_split_calls);
      on_each_layout_and_path(rig, "two micro-batches", overlap_two_micro_batches);
      rig.oob_barrier();
    });
  }
}

TEST_F(GpuNodes, MayKeepChunksOnTheGpu) {
  on_bare_processes(3, [](const ucc_oob_coll_t& oob) {
    Rig rig(oob, "internode", {0, 0, 1},
            {{{"TL_CUDA_PARCEL_SIZE", "32k"}, {"TL_CUDA_PARCELS_ON_GPU", "y"}}});
    Workload workload = rig.workload(STRETTO_EP_LAYOUT_BY_EXPERT, 300);
    workload.hidden = 1024;
    rig.check_on_each_path(workload);
    rig.oob_barrier();
  });
}

// The layers are small, so that making and checking their data leaves the library the time.
std::vector<Layer> make_soak_layers(Rig& rig) {
  std::vector<Layer> layers;
  for (const stretto_ep_layout_t layout : layouts) {
    for (const Path path : rig.paths()) {
      Workload workload = rig.workload(layout, 8);
      workload.top_k = 3;
      workload.local_experts = 2;
      workload.alignment = 2;
      workload.hidden = layers.size() % 2 == 0 ? 128 : 256;
      workload.cast = layers.size() % 5 == 1 ? STRETTO_EP_CAST_FP8 : STRETTO_EP_CAST_NONE;
      workload.combine_type = UCC_DT_BFLOAT16;
      layers.emplace_back(rig, workload, path);
    }
    if (rig.on_gpu()) {  // Enough slots to plan with several blocks, and to outgrow a small window.
      Workload workload = rig.workload(layout, 400);
      workload.top_k = 8;
      workload.local_experts = 2;
      workload.hidden = 16;
      workload.sm_budget = 16;
      layers.emplace_back(rig, workload, Path{Path::Buffers::mixed, false});
    }
  }
  return layers;
}

void dawdle(std::uint64_t chance) {
  if (chance % 64 == 0) {
    std::this_thread::sleep_for(std::chrono::microseconds(chance / 64 % 200));
  }
}

// A burst is some layers' rounds, all posted before any is waited for. Ranks synchronise in no
// other way, so one may be a burst ahead of another that is still reading its results. On a GPU,
// half of the rounds are replays of a graph.
void soak(Rig& rig, std::uint64_t rounds) {
  const std::vector<Layer> layers = make_soak_layers(rig);
  std::vector<std::function<void()>> replays;
  for (std::size_t index = 0; rig.on_gpu() && index < layers.size(); ++index) {
    replays.push_back(layers[index].capture_all());
  }
  std::vector<const Layer*> burst;
  for (std::uint64_t round = 0; round < rounds; burst.clear()) {
    for (std::uint64_t draws = 1 + rig.draw(8); draws > 0; --draws) {
      const Layer* layer = &layers[rig.draw(layers.size())];
      if (std::find(burst.begin(), burst.end(), layer) == burst.end()) {
        ++round;
        layer->batch().load({round, round});
        burst.push_back(layer);
      }
    }
    std::uint64_t chance = hash_of(rig.rank(), round);
    for (const Layer* layer : burst) {
      if (rig.on_gpu() && rig.draw(2) == 0) {
        dawdle(chance = hash_of(chance));
        replays[layer - layers.data()]();
        continue;
      }
      for (const Request* request : layer->requests()) {
        dawdle(chance = hash_of(chance));
        post(*request);
      }
    }
    for (const Layer* layer : burst) {
      layer->finish_all();
    }
    if (rig.on_gpu()) {
      rig.gpu().synchronize();
    }
    for (const Layer* layer : burst) {
      dawdle(chance = hash_of(chance));
      layer->batch().verify(everything);
    }
  }
}

TEST_P(OnEachTransport, BackToBackRoundsGiveNoWrongRow) {
  const std::uint64_t rounds =
      asked_for("STRETTO_TEST_EP_ROUNDS", GetParam() == "cuda" ? 3000 : 300);
  on_ranks(on_gpu() ? 8 : 5, [=](Rig& rig) { soak(rig, rounds); });
}

}  // namespace
}  // namespace stretto::test

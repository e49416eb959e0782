// Ranks that die or stall. The others fail and name them, or mask them and go on serving.
#include <stretto/faults.h>

#include <atomic>
#include <csignal>

#include "ep/rig.h"
#include "perf/ep/cuda.h"

namespace stretto::test {
namespace {

constexpr Rank team_ranks = 7;

// Counters in shared memory, through which the live ranks synchronise. The OOB needs every rank.
struct SharedState {
  std::atomic<unsigned> barriers[team_ranks];
};

[[noreturn]] void die(const Rig& rig) {
  report_pass();
  std::fflush(stdout);
  if (!rig.on_gpu()) {  // A kill may end the other processes of a shared GPU too.
    raise(SIGKILL);
  }
  _exit(0);
}

// A rank passes if it ends `body`, or dies, with no failed check.
void on_ranks_that_may_die(Rank count, std::string_view transport, const char* patience,
                           const std::function<void(Rig&, SharedState&)>& body,
                           const MemberOptions& options = {{outliving}}) {
  const Shared<SharedState> state;
  const Exits exits = on_processes_that_may_die(count, 100, [&](const ucc_oob_coll_t& oob) {
    setenv("UCC_TL_CUDA_WAIT_TIMEOUT", patience, 1);
    Rig rig(oob, transport, {}, options);
    body(rig, *state);
  });
  EXPECT_EQ(exits.passed, count);
}

void expect_failure(const Rig& rig, const Request& request, const char* words) {
  if (ucc_collective_post(request.get()) == UCC_OK) {
    EXPECT_NE(rig.wait(request), UCC_OK);
  }
  EXPECT_PRED_FORMAT2(testing::IsSubstring, words, stretto_request_error(request.get()));
}

// Kernels would wait longer than the test, so only the report of the death can end them.
TEST_P(OnEachTransport, ADeadRankIsNamedOnAllOthers) {
  for (const bool combines : {false, true}) {
    on_ranks_that_may_die(4, GetParam(), "300", [&](Rig& rig, SharedState& /*state*/) {
      const auto batch = rig.make(rig.workload(STRETTO_EP_LAYOUT_BY_EXPERT), {});
      rig.check(*batch);
      const Request call = combines ? batch->combine() : batch->dispatch();
      rig.oob_barrier();
      if (rig.rank() == 2) {
        die(rig);
      }
      expect_failure(rig, call, "rank 2 (");
      batch->load({});  // The device still works.
    });
  }
}

TEST_P(OnEachTransport, APlansTimeoutEndsItsCalls) {
  on_ranks_that_may_die(4, GetParam(), "300", [](Rig& rig, SharedState& /*state*/) {
    const Workload workload = rig.workload(STRETTO_EP_LAYOUT_BY_RANK);
    rig.check(*rig.make(workload, {}));  // Loading kernels and connecting take their time.
    const auto batch = rig.make(workload, {});
    batch->plan_args.timeout_seconds = 2;
    const Request dispatch = batch->dispatch();
    rig.oob_barrier();
    rig.plan(*batch);
    rig.oob_barrier();
    if (rig.rank() == 0) {
      expect_failure(rig, dispatch, "waiting for rank ");
      EXPECT_EQ(ucc_collective_test(dispatch.get()), UCC_ERR_TIMED_OUT);
    }
    rig.oob_barrier();
  });
}

TEST_F(GpuNodes, NameARankThatStalls) {
  on_ranks_that_may_die(2, "internode", "5", [](Rig& rig, SharedState& /*state*/) {
    const auto batch = rig.make(rig.workload(STRETTO_EP_LAYOUT_BY_RANK), {});
    rig.check(*batch);
    if (rig.rank() == 0) {
      expect_failure(rig, batch->dispatch(), "timed out waiting for rank 1 (");
    }
    rig.oob_barrier();
  });
}

TEST_F(GpuNodes, NameARankThatLeavesInGoodOrder) {
  on_ranks_that_may_die(2, "internode", "300", [](Rig& rig, SharedState& /*state*/) {
    const auto batch = rig.make(rig.workload(STRETTO_EP_LAYOUT_BY_RANK), {});
    rig.check(*batch);
    if (rig.rank() == 0) {
      expect_failure(rig, batch->dispatch(), ") is lost");
    }
  });
}

TEST_F(GpuNodes, FailACallMadeWhileThreeAreOpen) {
  on_ranks_that_may_die(3, "internode", "300", [](Rig& rig, SharedState& /*state*/) {
    std::vector<std::unique_ptr<Batch>> batches;
    for (int batch = 0; batch < 4; ++batch) {
      rig.plan(*batches.emplace_back(rig.make(rig.workload(STRETTO_EP_LAYOUT_BY_RANK), {})));
    }
    for (int open = 0; open < 3; ++open) {
      rig.complete(batches[open]->dispatch(STRETTO_EP_PHASE_SEND));
    }
    rig.oob_barrier();
    expect_failure(rig, batches.back()->dispatch(), "while three were sent and not yet received");
    rig.oob_barrier();
  });
}

// One rank of a job that goes on dispatching and combining while its peers are masked.
class MaskedRun {
 public:
  MaskedRun(Rig& rig, SharedState& state) : rig_(rig), state_(state) {
    launch::check(stretto_ep_enable_masking(team()), "enabling masks");
    for (const stretto_ep_layout_t layout : layouts) {
      for (const Path path : rig.paths()) {
        Workload workload = rig.workload(layout, 200);
        workload.capacity_factor = any_routing;
        workload.alignment = 2;
        workload.top_k = 4;
        workload.ranks_act_as_nodes = rig.spans_gpu_nodes();
        workload.extras = workload.by_rank() ? Extras::none : Extras::all;
        add_layer(rig.make(workload, path));
      }
    }
  }

  void run() {
    serve();
    capture_graphs();
    for (const auto leave : {&MaskedRun::die_between_calls, &MaskedRun::leave_in_good_order,
                             &MaskedRun::die_after_the_plans, &MaskedRun::be_masked_by_a_peer,
                             &MaskedRun::stall_or_die_in_a_call}) {
      oob_barrier();
      --present_;
      if (!(this->*leave)()) {
        return;
      }
      round_.masked |= std::uint64_t{1} << present_;
      round_.masked_later = 0;
      replay_graphs();
      serve();
      expect_masks();
    }
    ucc_coll_args_t barrier{.coll_type = UCC_COLL_TYPE_BARRIER};
    oob_barrier();
    EXPECT_NE(rig_.member().run(barrier), UCC_OK);
  }

 private:
  struct Layer {
    std::unique_ptr<Batch> batch;
    Request dispatch;
    Request combine;
    std::function<void()> replay = {};
  };

  ucc_team_h team() const { return rig_.member().team(); }
  bool leaves() const { return rig_.rank() == present_; }

  void add_layer(std::unique_ptr<Batch> batch) {
    Request dispatch = batch->dispatch();
    Request combine = batch->combine();
    layers_.push_back({std::move(batch), std::move(dispatch), std::move(combine)});
  }

  void await_barriers(Rank rank, unsigned count) const {
    progress_until(rig_.member(), [&] { return state_.barriers[rank] >= count; });
  }

  void oob_barrier() const {
    const unsigned count = ++state_.barriers[rig_.rank()];
    for (Rank rank = 0; rank < present_; ++rank) {
      await_barriers(rank, count);
    }
  }

  void next_round() {
    round_.routing = ++round_.payload;
    for (const Layer& layer : layers_) {
      layer.batch->load(round_);
    }
  }

  void serve() {
    next_round();
    for (const Layer& layer : layers_) {
      rig_.plan(*layer.batch);
      rig_.complete(layer.dispatch);
      rig_.complete(layer.combine);
      Rig::expect([&] { layer.batch->verify(everything); });
      Rig::expect(
          [&] { layer.batch->verify_traffic(layer.combine, layer.batch->combine_payload()); });
    }
  }

  void capture_graphs() {
    for (std::size_t index = 0; rig_.on_gpu() && index < layers_.size(); ++index) {
      Layer& layer = layers_[index];
      const std::array<const Request*, 3> calls{&layer.batch->plan(), &layer.dispatch,
                                                &layer.combine};
      layer.replay = capture(rig_.gpu().stream(), [&] {
        std::ranges::for_each(calls, [](const Request* call) { post(*call); });
      });
      std::ranges::for_each(calls, [&](const Request* call) { rig_.finish(*call); });
    }
  }

  // No thread of the test enters the library while a replay finds that a rank has gone.
  void replay_graphs() {
    if (!rig_.on_gpu()) {
      return;
    }
    next_round();
    for (const Layer& layer : layers_) {
      layer.replay();
      rig_.gpu().synchronize();
      Rig::expect([&] { layer.batch->verify(everything); });
    }
  }

  std::vector<std::int32_t> masks_on_stream() const {
    std::vector<std::int32_t> masked(team_ranks, -1);
    const std::size_t bytes = team_ranks * sizeof masked[0];
    const std::unique_ptr<void, void (*)(void*)> on_gpu(
        perf::Gpu::allocate(bytes, UCC_MEMORY_TYPE_CUDA), perf::Gpu::free);
    EXPECT_EQ(stretto_ep_masked_ranks_on_stream(team(), static_cast<std::int32_t*>(on_gpu.get()),
                                                rig_.gpu().stream()),
              UCC_OK);
    rig_.gpu().synchronize();
    perf::Gpu::copy(masked.data(), on_gpu.get(), bytes);
    return masked;
  }

  void expect_masks() const {
    std::vector<std::int32_t> masked(team_ranks, -1);
    std::vector<std::int32_t> wanted(team_ranks, 1);
    std::fill_n(wanted.begin(), present_, 0);
    EXPECT_EQ(stretto_ep_masked_ranks(team(), masked.data()), UCC_OK);
    EXPECT_EQ(masked, wanted);
    if (rig_.on_gpu()) {
      EXPECT_EQ(masks_on_stream(), wanted);
    }
  }

  void expect_to_be_masked() const { expect_failure(rig_, layers_[0].batch->plan(), "rank "); }

  // Each of these returns false on a rank that has left.
  bool die_between_calls() {
    if (leaves()) {
      die(rig_);
    }
    return true;
  }

  bool leave_in_good_order() { return !leaves(); }

  bool die_after_the_plans() {
    if (leaves()) {
      die(rig_);
    }
    Round later = round_;
    later.masked_later = std::uint64_t{1} << present_;
    ++later.payload;
    for (const Layer& layer : layers_) {
      layer.batch->load(later);
      rig_.complete(layer.dispatch);
      rig_.complete(layer.combine);
      Rig::expect([&] { layer.batch->verify(dispatched | combined); });
    }
    return true;
  }

  bool be_masked_by_a_peer() {
    if (rig_.rank() == 1) {
      EXPECT_EQ(stretto_ep_mask_rank(team(), 1), UCC_ERR_INVALID_PARAM);
      EXPECT_EQ(stretto_ep_mask_rank(team(), team_ranks), UCC_ERR_INVALID_PARAM);
      EXPECT_EQ(stretto_ep_mask_rank(team(), present_), UCC_OK);
    }
    if (leaves()) {
      expect_to_be_masked();
    }
    return !leaves();
  }

  // Only kernels have a deadline, and only a host call can be left halfway.
  bool stall_or_die_in_a_call() {
    if (rig_.on_gpu()) {
      if (leaves()) {
        await_barriers(0, state_.barriers[present_] + 1);
        expect_to_be_masked();
      }
      return !leaves();
    }
    const Layer& layer = layers_.back();
    post(layer.dispatch);
    if (leaves()) {
      die(rig_);
    }
    rig_.finish(layer.dispatch);
    return true;
  }

  Rig& rig_;
  SharedState& state_;
  std::vector<Layer> layers_;
  Round round_;
  Rank present_ = team_ranks;
};

TEST_P(OnEachTransport, MaskedRanksAreLeftOut) {
  on_ranks_that_may_die(team_ranks, GetParam(), "5",
                        [](Rig& rig, SharedState& state) { MaskedRun(rig, state).run(); }, {});
}

// The team's first plan is refused, at its init or later.
void expect_first_plan_to_fail(Rig& rig, const char* words) {
  const auto batch = rig.make(rig.workload(STRETTO_EP_LAYOUT_BY_RANK), {});
  try {
    expect_failure(rig, batch->plan(), words);
  } catch (const std::exception&) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, words, stretto_last_error());
  }
  rig.oob_barrier();
}

TEST_F(GpuNodes, MaskOnlyIfAllRanksAskBeforeTheFirstPlan) {
  on_ranks_that_may_die(2, "internode", "300", [](Rig& rig, SharedState& /*state*/) {
    rig.check(*rig.make(rig.workload(STRETTO_EP_LAYOUT_BY_RANK), {}));
    EXPECT_EQ(stretto_ep_mask_rank(rig.member().team(), 1 - rig.rank()), UCC_ERR_INVALID_PARAM);
    ASSERT_EQ(stretto_ep_enable_masking(rig.member().team()), UCC_OK);
    expect_first_plan_to_fail(rig, "must come before the team's first GPU plan");
  });
  on_ranks_that_may_die(2, "internode", "300", [](Rig& rig, SharedState& /*state*/) {
    ASSERT_EQ(rig.rank() == 0 ? stretto_ep_enable_masking(rig.member().team()) : UCC_OK, UCC_OK);
    expect_first_plan_to_fail(rig, "only some ranks called stretto_ep_enable_masking");
  });
}

}  // namespace
}  // namespace stretto::test

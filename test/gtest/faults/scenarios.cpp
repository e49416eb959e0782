#include "faults/scenarios.h"

#include <fmt/format.h>
#include <stretto/faults.h>

#include "algorithms/harness/case.h"
#include "base/clock.h"
#include "build_config.h"
#include "hier/namespaces.h"
#include "perf/ep/batch.h"
#include "support/processes.h"

namespace stretto::test {
namespace {

// Plans, dispatches and combines, with new routing in each round.
FailedCall run_experts(const launch::Member& member, std::uint64_t seed, double timeout) {
  using namespace perf::ep;
  const Workload workload{.tokens = {40, 0, 7, 90},
                          .seed = seed,
                          .capacity_factor = any_routing,
                          .hidden = seed % 2 == 0 ? 64U : 2048U};
  const auto batch = std::make_shared<Batch>(handles_of(member), workload, Memory{});
  batch->plan_args.timeout_seconds = timeout;
  FailedCall failed_call{.expect_no_late_write = [batch] { batch->verify(input); }};
  const auto succeeds = [&](const Request& request, CallSet done) {
    post(request);
    failed_call.posted_at = now();
    if (member.wait(request.get()) != UCC_OK) {
      failed_call.message = stretto_request_error(request.get());
      return false;
    }
    batch->verify(done);
    return true;
  };
  for (std::uint64_t round = 1; failed_call.message.empty(); ++round) {
    if (succeeds(batch->plan(), planned) && succeeds(batch->dispatch(), planned | dispatched)) {
      succeeds(batch->combine(), planned | dispatched | combined);
    }
    batch->load({.routing = round, .payload = round});
  }
  return failed_call;
}

const char* never_skipped() { return nullptr; }

const char* lack_of_ucx() {
#ifdef HAVE_UCX
  return nullptr;
#else
  return "this build has no tl/ucp";
#endif
}

const char* lack_of_namespaces() {
  return is_true_in_a_child([] { return LinkedNamespaces().enter(0), true; })
             ? lack_of_ucx()
             : "network namespaces cannot be made here";
}

Scenario on_one_machine(const char* name, const TrialSetup& setup, const char* (*skip_reason)()) {
  return {name,
          {FaultKind::kill, FaultKind::stop},
          [setup](const RunTrial& run_trial_on) { run_trial_on(setup); },
          skip_reason};
}

Scenario in_two_namespaces(const char* name, const TrialSetup& calls) {
  const auto prepare = [calls](const RunTrial& run_trial_on) {
    const LinkedNamespaces namespaces;
    setenv("UCX_NET_DEVICES", LinkedNamespaces::device, 1);
    TrialSetup setup = calls;
    setup.enter = [&](Rank rank) { namespaces.enter(rank / 2); };
    setup.cut_link = [] {
      const std::string command =
          fmt::format("PATH=$PATH:/usr/sbin ip link set {} down", LinkedNamespaces::device);
      EXPECT_EQ(std::system(command.c_str()), 0);
    };
    run_trial_on(setup);
  };
  return {
      name, {FaultKind::kill, FaultKind::stop, FaultKind::cut_link}, prepare, lack_of_namespaces};
}

const char* lack_of_soft_roce() {
  return std::getenv("STRETTO_TEST_IN_VERBS_GUEST") != nullptr
             ? lack_of_ucx()
             : "it needs the Soft-RoCE ports of test/verbs/run";
}

// Each node has one of the guest's two ports. `cut` is an argument of test/verbs/veth_link.
PrepareTrial prepare_soft_roce(const TrialSetup& calls, const std::string& cut) {
  return [=](const RunTrial& run_trial_on) {
    TrialSetup setup = calls;
    setup.options.settings.emplace_back("NODE_MAP", "0,0,1,1");
    setup.peer_timeout = 8;
    setup.kills_may_be_silent = true;
    setup.enter = [&](Rank rank) {
      setenv("UCX_NET_DEVICES", rank < 2 ? "rxe0:1" : "rxe1:1", 1);
      calls.enter(rank);
    };
    setup.cut_link = [&] { EXPECT_EQ(std::system(("veth_link " + cut).c_str()), 0); };
    run_trial_on(setup);
    EXPECT_EQ(std::system("veth_link mend"), 0);
  };
}

Scenario over_soft_roce(const char* name, const TrialSetup& calls) {
  return {name,
          {FaultKind::kill, FaultKind::stop, FaultKind::cut_link},
          prepare_soft_roce(calls, "cut"),
          lack_of_soft_roce};
}

Scenario with_port_down(const char* name, const TrialSetup& calls,
                        const char* (*skip_reason)() = lack_of_soft_roce) {
  return {name, {FaultKind::cut_link}, prepare_soft_roce(calls, "down"), skip_reason};
}

// Soft-RoCE fails a UD queue pair that sends on an interface that is down, and UCX then aborts.
constexpr const char* ud_abort = "ud_verbs.c:[0-9]+ +Fatal: .*completion";

const char* lack_of_newer_ucx() {
  return std::getenv("STRETTO_TEST_UCX_LIB") != nullptr
             ? lack_of_soft_roce()
             : "Debian's UCX cannot connect without UD, and STRETTO_TEST_UCX_LIB names no newer "
               "one";
}

// Without UD, UCX's handshake goes over TCP.
void leave_out_ud(Rank rank) {
  setenv("UCC_UCX_TLS", "rc_verbs,tcp,sm,self", 1);
  setenv("UCX_NET_DEVICES", rank < 2 ? "rxe0:1,lo" : "rxe1:1,lo", 1);
}

}  // namespace

const std::vector<Scenario>& all_scenarios() {
  const std::vector<Op> every_op(all_collectives.begin(), all_collectives.end());
  static const std::vector<Scenario> scenarios{
      on_one_machine("one_node", {{}, "shm/", every_op}, never_skipped),
      on_one_machine("one_node_experts", {.other_calls = run_experts}, never_skipped),
      on_one_machine("four_nodes", {{{{"NODE_MAP", "0,1,2,3"}}}, "ucp/", every_op}, lack_of_ucx),
      in_two_namespaces("two_nodes", {.ops = every_op}),
      in_two_namespaces("two_nodes_experts", {.other_calls = run_experts}),
      in_two_namespaces("two_nodes_ucp_alone", {{{{"TLS", "ucp"}}}, "ucp/", every_op}),
      // Under emulation, ranks are still connecting at the usual times.
      over_soft_roce("verbs_set_up", {.ops = every_op}),
      over_soft_roce("verbs", {.ops = every_op, .earliest = 1, .latest = 4}),
      over_soft_roce("verbs_experts", {.earliest = 1, .latest = 4, .other_calls = run_experts}),
      with_port_down("port_down_set_up", {.ops = every_op, .tolerated_abort = ud_abort}),
      with_port_down("port_down_without_ud", {.ops = every_op, .enter = leave_out_ud},
                     lack_of_newer_ucx),
      with_port_down("port_down",
                     {.ops = every_op, .earliest = 1, .latest = 4, .tolerated_abort = ud_abort}),
      with_port_down(
          "port_down_experts",
          {.earliest = 1, .latest = 4, .tolerated_abort = ud_abort, .other_calls = run_experts})};
  return scenarios;
}

}  // namespace stretto::test

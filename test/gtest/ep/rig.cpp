#include "ep/rig.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/hash.h"
#include "support/gpu.h"

namespace stretto::test {
namespace {

constexpr double patience_seconds = 100;

// Where there are several, nodes are unequal and their ranks interleave: 0,1,0,2,1,0 and so on.
std::vector<Rank> place(Rank ranks, std::string_view transport) {
  constexpr std::array<Rank, 6> pattern{0, 1, 0, 2, 1, 0};
  std::vector<Rank> nodes(ranks);
  for (Rank rank = 0; rank < ranks && (transport == "hier" || transport == "internode"); ++rank) {
    nodes[rank] = pattern[rank % pattern.size()] + 3 * (rank / 12);
  }
  return nodes;
}

MemberOptions options_for(std::string_view transport, const std::vector<Rank>& nodes,
                          MemberOptions options) {
  if (transport == "hier" || transport == "internode") {
    options.settings.emplace_back("NODE_MAP", fmt::format("{}", fmt::join(nodes, ",")));
  } else {
    options.settings.emplace_back("TLS", transport == "cuda" ? "cuda,shm" : transport);
  }
  return options;
}

}  // namespace

Rig::Rig(const ucc_oob_coll_t& oob, std::string_view transport, std::vector<Rank> nodes,
         const MemberOptions& options)
    : transport_(transport),
      gpu_(transport == "cuda" || spans_gpu_nodes() ? std::make_optional<perf::Gpu>(oob.oob_ep)
                                                    : std::nullopt),
      nodes_(nodes.empty() ? place(oob.n_oob_eps, transport) : std::move(nodes)),
      member_(oob, options_for(transport, nodes_, options)) {
  if (on_gpu()) {
    // Peers map the memory that exists at the first call at once, so that cases which ask for the
    // library's buffers get the one-copy path.
    std::vector<std::shared_ptr<void>> quarters;
    for (int quarter = 0; quarter < 32; ++quarter) {
      (quarter % 4 == 0 ? slab_holders_ : quarters)
          .push_back(launch::allocate(member_.context(), 4 * mib, UCC_MEMORY_TYPE_CUDA));
    }
  }
}

std::vector<Path> Rig::paths() {
  using enum Path::Buffers;
  const std::vector<Path> all{{library, false}, {library, true}, {ordinary, false},
                              {ordinary, true}, {mixed, false},  {mixed, true}};
  // Many ranks take turns on one GPU, so each of their calls is slow.
  const bool takes_all = on_gpu() && !spans_gpu_nodes() && size() <= 8;
  return takes_all ? all : std::vector{all[next_path_++ % all.size()]};
}

std::uint64_t Rig::draw(std::uint64_t bound) {
  static const std::uint64_t seed = asked_for("STRETTO_TEST_EP_SEED", 0);
  return (hash_of(seed, size(), ++draws_, bound) >> 8) % bound;
}

Workload Rig::workload(stretto_ep_layout_t layout, std::uint64_t token_limit) {
  const auto pick = [this](auto... choices) {
    return std::array{choices...}[draw(sizeof...(choices))];
  };
  Workload workload{.nodes = nodes_, .seed = draw(1'000'000), .layout = layout};
  for (Rank rank = 0; rank < size(); ++rank) {
    workload.tokens.push_back(1 + draw(token_limit));
  }
  workload.top_k = pick(2, 3, 4, 8);
  workload.local_experts = pick(1, 2, 5, 8);
  workload.index_type = pick(UCC_DT_INT32, UCC_DT_INT64);
  workload.routing = pick(Routing::distinct, Routing::ragged, Routing::ragged);
  workload.skew = pick(0, 0, 2);
  workload.alignment = pick(0, 1, 3, 16);
  workload.capacity_factor = layout == STRETTO_EP_LAYOUT_SLABS ? pick(1.0, 1.5) : pick(exact, 1.5);
  // Kernels that wait for each other must fit on one GPU together.
  workload.sm_budget = std::min<Rank>(pick(1, 3, 16, 16), std::max(1U, 128 / size()));
  workload.extras = pick(Extras::none, Extras::all, Extras::all, Extras::all);
  workload.hidden = pick(136, 256, 640);
  workload.with_weights = draw(4) != 0;
  workload.combine_type = pick(UCC_DT_BFLOAT16, UCC_DT_BFLOAT16, UCC_DT_FLOAT16, UCC_DT_FLOAT32);
  workload.weighted = !workload.by_rank() && draw(2) != 0;
  workload.biases = pick(0, 0, 1, 2, 3);
  workload.return_weights = draw(2) != 0;
  workload.zeroes_unused = draw(2) != 0;
  workload.changes_slots = draw(2) != 0;
  return workload;
}

std::unique_ptr<Batch> Rig::make(Workload workload, Path path, bool shifted) {
  if (path.bounded) {
    workload.max_tokens =
        *std::max_element(workload.tokens.begin(), workload.tokens.end()) + draw(2);
    // A loose bound keeps a few tokens off the GPU's kernels for short calls.
    workload.max_tokens = std::max<std::uint64_t>(workload.max_tokens, draw(3) == 0 ? 512 : 1);
  }
  const bool overflows = workload.capacity_factor != exact && workload.capacity_factor < 1;
  workload.changes_slots &=
      workload.weighted && !workload.return_weights && !workload.drops_overflow && !overflows;
  workload.sums_by_node = spans_gpu_nodes();
  workload.nodes = nodes_;
  Memory memory{.shifted = shifted};
  if (on_gpu()) {
    memory.type = UCC_MEMORY_TYPE_CUDA;
    memory.stream = gpu_->stream();
    workload.sm_budget -= workload.sm_budget > 1 ? rank() % 2 : 0;  // Ranks need not agree on it.
  }
  if (path.buffers != Path::Buffers::ordinary) {
    const bool mixed = path.buffers == Path::Buffers::mixed;
    memory.allocator = mixed ? static_cast<Allocator>((rank() + draw(3)) % 3) : Allocator::library;
  }
  latest_ = fmt::format("{}; {}{} buffers", workload.describe(), shifted ? "shifted " : "",
                        std::array{"ordinary", "library", "mixed"}[static_cast<int>(path.buffers)]);
  return std::make_unique<Batch>(handles_of(member_), std::move(workload), memory);
}

std::unique_ptr<Batch> Rig::make_deferred(Workload workload, bool shifted) {
  workload.defers_plan = true;
  if (workload.capacity_factor == exact) {
    workload.capacity_factor = 1;
  }
  return make(std::move(workload), {.bounded = true}, shifted);
}

void Rig::give_up(std::string_view reason) const {
  // Unwinding with a request in flight may take long, so the message goes out first.
  ADD_FAILURE() << fmt::format("rank {}: {}\n  the latest batch has {}", rank(), reason, latest_);
  std::fflush(stdout);
  throw std::runtime_error("the test cannot go on");
}

ucc_status_t Rig::wait(const Request& request) const {
  const auto has_ended = [&] { return ucc_collective_test(request.get()) != UCC_INPROGRESS; };
  if (!progress_until(member_, has_ended, patience_seconds)) {
    give_up("a request does not end");
  }
  return ucc_collective_test(request.get());
}

void Rig::finish(const Request& request) const {
  if (const ucc_status_t status = wait(request); status != UCC_OK) {
    give_up(fmt::format("a request ended with: {}", ucc_status_string(status)));
  }
}

void Rig::complete(const Request& request) const {
  post(request);
  finish(request);
}

void Rig::expect(const std::function<void()>& verification) {
  try {
    verification();
  } catch (const Mismatch& mismatch) {
    ADD_FAILURE() << mismatch.what();
  }
}

void Rig::plan(Batch& batch) const {
  const auto [transport, algorithm] = launch::choice_of(batch.plan().get());
  EXPECT_EQ(transport, on_gpu() ? "cuda" : transport_);
  const std::uint64_t bound = batch.workload().max_tokens;
  if (on_gpu() && bound <= 128) {
    EXPECT_EQ(algorithm, bound == 0 ? "throughput" : "low_latency");
  }
  post(batch.plan());
  const ucc_status_t status = wait(batch.plan());
  expect([&] { batch.verify_plan(status); });
}

void Rig::check(Batch& batch) const {
  plan(batch);
  const Request dispatch = batch.dispatch();
  complete(dispatch);
  expect([&] { batch.verify(planned | dispatched); });
  expect([&] { batch.verify_traffic(dispatch, batch.dispatch_payload()); });

  const Request combine = batch.combine();
  complete(combine);
  expect([&] { batch.verify(everything); });
  expect([&] { batch.verify_traffic(combine, batch.combine_payload()); });
}

void Rig::check_deferred(Batch& batch) const {
  post(batch.plan());
  ucc_status_t status = wait(batch.plan());
  const std::array halves{batch.dispatch(STRETTO_EP_PHASE_SEND),
                          batch.dispatch(STRETTO_EP_PHASE_RECEIVE)};
  for (const Request& half : halves) {
    post(half);
    const ucc_status_t ending = wait(half);
    status = status != UCC_OK ? status : ending;
  }
  expect([&] { batch.verify_plan(status); });
  expect([&] { batch.verify(planned | dispatched); });
  expect([&] { batch.verify_traffic(halves[0], batch.dispatch_payload()); });

  const Request send = batch.combine(STRETTO_EP_PHASE_SEND);
  complete(send);
  complete(batch.combine(STRETTO_EP_PHASE_RECEIVE));
  expect([&] { batch.verify(everything); });
  expect([&] { batch.verify_traffic(send, batch.combine_payload()); });
}

void Rig::check_on_each_path(const Workload& workload, bool shifted) {
  for (const Path path : paths()) {
    check(*make(workload, path, shifted));
  }
  // Only the GPUs of one node make use of a deferred plan.
  if (transport_ == "cuda" || next_path_ % 8 == 0) {
    check_deferred(*make_deferred(workload, shifted));
  }
}

void OnEachTransport::SetUp() {
  if (on_gpu()) {
    SKIP_WITHOUT_GPU();
  }
  if (GetParam() == "ucp" || GetParam() == "hier" || GetParam() == "internode") {
    SKIP_WITHOUT_UCX();
  }
}

void GpuNodes::SetUp() {
  SKIP_WITHOUT_UCX();
  SKIP_WITHOUT_GPU();
}

void on_rigs(std::string_view transport, unsigned ranks, const std::function<void(Rig&)>& body,
             const MemberOptions& options) {
  on_bare_processes(ranks, [&](const ucc_oob_coll_t& oob) {
    Rig rig(oob, transport, {}, options);
    body(rig);
    rig.oob_barrier();
  });
}

void OnEachTransport::on_ranks(unsigned ranks, const std::function<void(Rig&)>& body,
                               const MemberOptions& options) const {
  on_rigs(GetParam(), ranks, body, options);
}

INSTANTIATE_TEST_SUITE_P(Ep, OnEachTransport,
                         testing::Values("shm", "ucp", "hier", "cuda", "internode"),
                         [](const auto& info) { return std::string(info.param); });

}  // namespace stretto::test

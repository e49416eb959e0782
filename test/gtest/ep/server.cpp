#include "ep/server.h"

#include <sched.h>

namespace stretto::test {
namespace {

using Flags = std::array<std::int32_t, Server::ranks>;

std::uint64_t bits_of(const Flags& flags) {
  std::uint64_t bits = 0;
  for (Rank rank = 0; rank < Server::ranks; ++rank) {
    EXPECT_TRUE(flags[rank] == 0 || flags[rank] == 1) << flags[rank];
    bits |= std::uint64_t{flags[rank] == 1} << rank;
  }
  return bits;
}

launch::Owned<ucc_lib_info> open_library(std::string_view transport, Rank node) {
  if (spans_nodes(transport)) {
    return launch::open_library({{"NODE_MAP", std::to_string(node)}}, nullptr);
  }
  const char* allowed = transport == "cuda" ? "cuda,shm" : transport == "ucp" ? "ucp" : "^cuda";
  return launch::open_library({{"TLS", allowed}}, nullptr);
}

}  // namespace

Server::Server(std::string_view transport, FolderStore& store, Rank rank, const ucc_oob_coll_t* oob,
               std::optional<Rank> node)
    : store_(store),
      spans_nodes_(spans_nodes(transport)),
      rank_(rank),
      gpu_(transport == "cuda" || transport == "internode" ? std::make_optional<perf::Gpu>(rank)
                                                           : std::nullopt),
      library_(open_library(transport, node.value_or(rank / 2))),
      context_(launch::create_context(library_.get(), nullptr)) {
  if (gpu_) {
    mask_on_gpu_.reset(perf::Gpu::allocate(sizeof(Flags), UCC_MEMORY_TYPE_CUDA), perf::Gpu::free);
  }
  if (oob == nullptr) {
    return;
  }
  const ucc_team_params_t params{.mask = UCC_TEAM_PARAM_FIELD_OOB, .oob = *oob};
  ucc_context_h owner = context();
  ucc_team_h made = nullptr;
  ucc_status_t status = ucc_team_create_post(&owner, 1, &params, &made);
  team_.reset(made);
  while (status >= UCC_OK && (status = ucc_team_create_test(made)) == UCC_INPROGRESS) {
    sched_yield();
  }
  launch::check(status, "creating a team");
  launch::check(stretto_ep_enable_masking(made), "enabling masks");
  launch::check(store.attach(made), "setting the store");
}

stretto_ep_unique_id_t Server::id() const {
  stretto_ep_unique_id_t id{};
  launch::check(stretto_ep_get_unique_id(team(), &id), "getting the id");
  return id;
}

// The host may hear of a mask at any time, so the stream's copy lies between two of its readings.
std::uint64_t Server::masked() const {
  const auto on_host = [this] {
    Flags flags{};
    launch::check(stretto_ep_masked_ranks(team(), flags.data()), "reading the mask");
    return bits_of(flags);
  };
  const std::uint64_t before = on_host();
  if (!gpu_) {
    return before;
  }
  Flags flags{};
  launch::check(stretto_ep_masked_ranks_on_stream(
                    team(), static_cast<std::int32_t*>(mask_on_gpu_.get()), gpu_->stream()),
                "copying the mask");
  gpu_->synchronize();
  perf::Gpu::copy(flags.data(), mask_on_gpu_.get(), sizeof flags);
  const std::uint64_t copied = bits_of(flags);
  EXPECT_EQ(before & ~copied, 0);
  EXPECT_EQ(copied & ~on_host(), 0);
  return copied;
}

void Server::replace(const stretto_ep_unique_id_t& id) {
  ucc_team_h made = nullptr;
  launch::check(store_.replace(context(), id, rank_, made), "replacing a rank");
  team_.reset(made);
}

void Server::destroy_team() {
  layers_.clear();
  team_.reset();
}

std::uint64_t Server::rejoin(double timeout_seconds) const {
  Flags flags{};
  launch::check(stretto_ep_rejoin(team(), timeout_seconds, flags.data()), "rejoining");
  return bits_of(flags);
}

std::uint64_t Server::admit() const {
  Flags flags{};
  launch::check(stretto_ep_admit(team(), 100, flags.data()), "admitting");
  return bits_of(flags);
}

// Peers address the first layer's buffers, and on a GPU the second goes through the window.
void Server::make_layers() {
  for (const bool is_first : {true, false}) {
    Workload workload{.tokens = {9, 24, 16}};
    workload.layout = is_first ? STRETTO_EP_LAYOUT_BY_RANK : STRETTO_EP_LAYOUT_SLABS;
    workload.capacity_factor = any_routing;
    workload.hidden = is_first ? 4096 : 256;
    workload.max_tokens = is_first ? 0 : 24;
    workload.weighted = !is_first;
    workload.sums_by_node = workload.ranks_act_as_nodes = spans_nodes_ && gpu_;
    if (spans_nodes_) {
      workload.nodes = {0, 0, 1};
    }
    Memory memory;
    if (is_first) {
      memory.allocator = Allocator::library;
    }
    if (gpu_) {
      memory.type = UCC_MEMORY_TYPE_CUDA;
      memory.stream = gpu_->stream();
    }
    auto batch = std::make_unique<Batch>(RankHandles{context(), team(), rank_}, workload, memory);
    Request dispatch = batch->dispatch();
    Request combine = batch->combine();
    layers_.push_back({std::move(batch), std::move(dispatch), std::move(combine)});
  }
}

Batch& Server::first_batch() {
  if (layers_.empty()) {
    make_layers();
  }
  return *layers_.front().batch;
}

ucc_status_t Server::wait(const Request& request) const {
  while (ucc_collective_test(request.get()) == UCC_INPROGRESS) {
    ucc_context_progress(context());
    sched_yield();
  }
  return ucc_collective_test(request.get());
}

ucc_status_t Server::run(const Request& request) const {
  const ucc_status_t status = ucc_collective_post(request.get());
  return status == UCC_OK ? wait(request) : status;
}

void Server::run_layer(Layer& layer) const {
  if (layer.replay) {
    layer.replay();
    gpu_->synchronize();
    return;
  }
  const std::array<const Request*, 3> calls{&layer.batch->plan(), &layer.dispatch, &layer.combine};
  for (const Request* call : calls) {
    launch::check(run(*call), "an expert call");
  }
  if (gpu_) {
    layer.replay = perf::Gpu::capture(gpu_->stream(), [&] {
      std::ranges::for_each(calls, [](const Request* call) { post(*call); });
    });
    for (const Request* call : calls) {
      launch::check(wait(*call), "capturing an expert call");
    }
  }
}

void Server::run_layers(std::uint64_t number, std::uint64_t masked) {
  first_batch();
  for (Layer& layer : layers_) {
    layer.batch->load({.routing = number, .payload = number, .masked = masked});
    run_layer(layer);
  }
}

void Server::check_results() const {
  for (const Layer& layer : layers_) {
    Rig::expect([&] { layer.batch->verify(everything); });
  }
}

void Server::step(std::uint64_t number, std::uint64_t masked) {
  run_layers(number, masked);
  EXPECT_EQ(this->masked(), masked) << "in step " << number;
  check_results();
}

}  // namespace stretto::test

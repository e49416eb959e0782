#include "algorithms/harness/job.h"

#include <stretto/request.h>

#include <future>
#include <numeric>

#include "algorithms/harness/local_oob.h"
#include "base/clock.h"
#include "launch/member.h"

namespace stretto::test {
namespace {

using launch::check;

// So many that a pending action is all but sure to have run.
constexpr unsigned sweeps_of_a_standstill = 500;
// An idle rank checks for faults only now and then, and a slow one skips most sweeps.
constexpr unsigned sweeps_of_a_deadlock = 10'000;

ucc_lib_h open_library(const JobOptions& options) {
  use_test_port(nullptr);
  ucc_lib_config_h read = nullptr;
  check(ucc_lib_config_read(options.prefix, nullptr, &read), "reading the settings");
  const std::unique_ptr<ucc_lib_config, void (*)(ucc_lib_config_h)> config(read,
                                                                           ucc_lib_config_release);
  check(ucc_lib_config_modify(read, "TLS", "test"), "setting TLS");
  for (const auto& [name, value] : options.settings) {
    check(ucc_lib_config_modify(read, name.c_str(), value.c_str()), "setting " + name);
  }
  const ucc_lib_params_t params{.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE,
                                .thread_mode = UCC_THREAD_SINGLE};
  ucc_lib_h lib = nullptr;
  check(ucc_init(&params, read, &lib), "opening the library");
  return lib;
}

}  // namespace

std::vector<Rank> all_ranks(Rank size) {
  std::vector<Rank> ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

Job::Job(const JobOptions& options)
    : random_(mix(options.seed, "job")),
      network_(options.size, options.seed, options.piece_bytes),
      lib_(open_library(options), ucc_finalize) {
  for (Rank rank = 0; rank < options.size; ++rank) {
    contexts_.emplace_back(nullptr, ucc_context_destroy);
    poll_interval_.push_back(random_.pick({1, 1, 1, 1, 2, 4}));
  }
  if (options.rank_maps) {
    // Creating a context with an OOB blocks, so each rank needs a thread for it.
    context_oob_ = std::make_unique<LocalOob>(size(), LocalOob::Ranks::have_threads);
    std::vector<std::future<void>> creations;
    for (Rank rank = 0; rank < size(); ++rank) {
      creations.push_back(
          std::async(std::launch::async, [&, rank] { create_context(rank, options); }));
    }
    for (std::future<void>& creation : creations) {
      creation.get();
    }
  } else {
    for (Rank rank = 0; rank < size(); ++rank) {
      create_context(rank, options);
    }
  }
  world_ = make_team(all_ranks(size()));
}

Job::~Job() = default;

void Job::create_context(Rank rank, const JobOptions& options) {
  ucc_context_config_h read = nullptr;
  check(ucc_context_config_read(lib_.get(), nullptr, &read), "reading a context's settings");
  const std::unique_ptr<ucc_context_config, void (*)(ucc_context_config_h)> config(
      read, ucc_context_config_release);
  if (!options.node_map.empty()) {
    check(ucc_context_config_modify(read, nullptr, "NODE_MAP", options.node_map.at(rank).c_str()),
          "setting NODE_MAP");
  }
  ucc_context_params_t params{};
  if (context_oob_) {
    params.mask = UCC_CONTEXT_PARAM_FIELD_OOB;
    params.oob = context_oob_->of(rank);
  }
  use_test_port(&network_.port(rank));
  ucc_context_h context = nullptr;
  const ucc_status_t status = ucc_context_create(lib_.get(), &params, read, &context);
  use_test_port(nullptr);
  check(status, "creating a context");
  contexts_[rank].reset(context);
}

TeamHandles Job::make_team(const std::vector<Rank>& members,
                           std::optional<ucc_post_ordering_t> ordering) {
  const auto count = static_cast<Rank>(members.size());
  LocalOob& oob =
      *team_oobs_.emplace_back(std::make_unique<LocalOob>(count, LocalOob::Ranks::share_a_thread));
  TeamHandles team(count);
  for (Rank rank = 0; rank < count; ++rank) {
    ucc_team_params_t params{.mask = UCC_TEAM_PARAM_FIELD_EP | UCC_TEAM_PARAM_FIELD_EP_RANGE,
                             .ep = rank,
                             .ep_range = UCC_COLLECTIVE_EP_RANGE_CONTIG};
    if (ordering) {
      params.mask |= UCC_TEAM_PARAM_FIELD_ORDERING;
      params.ordering = *ordering;
    }
    if (context_oob_) {
      params.mask |= UCC_TEAM_PARAM_FIELD_EP_MAP;
      params.ep_map.type = UCC_EP_MAP_ARRAY;
      params.ep_map.ep_num = count;
      params.ep_map.array = {const_cast<Rank*>(members.data()), sizeof(Rank)};
    } else {
      params.mask |= UCC_TEAM_PARAM_FIELD_OOB;
      params.oob = oob.of(rank);
    }
    ucc_context_h own_context = context(members[rank]);
    check(ucc_team_create_post(&own_context, 1, &params, &team[rank]), "starting a team");
    teams_.emplace_back(team[rank], ucc_team_destroy);
  }

  TeamHandles forming = team;
  progress_until([&] {
    std::erase_if(forming, [](ucc_team_h member) {
      const ucc_status_t status = ucc_team_create_test(member);
      check(status == UCC_INPROGRESS ? UCC_OK : status, "creating a team");
      return status == UCC_OK;
    });
    return forming.empty();
  });
  return team;
}

void Job::progress() {
  for (Rank rank = 0; rank < size(); ++rank) {
    if (random_.one_in(poll_interval_[rank])) {
      check(ucc_context_progress(context(rank)), "progressing a context");
    }
  }
}

void Job::progress_until(const std::function<bool()>& done, double patience_seconds) {
  std::uint64_t events = network_.events();
  unsigned idle_sweeps = 0;
  double last_event_time = now();
  while (!done()) {
    const bool out_of_patience = now() - last_event_time >= patience_seconds;
    progress();
    if (network_.events() != events) {
      events = network_.events();
      idle_sweeps = 0;
      last_event_time = now();
    } else if (out_of_patience && ++idle_sweeps > sweeps_of_a_deadlock) {
      fail(UCC_ERR_TIMED_OUT, "the job is deadlocked:{}", network_.describe_waits());
    }
  }
}

void Job::progress_until_standstill() {
  for (unsigned idle_sweeps = 0; idle_sweeps < sweeps_of_a_standstill; ++idle_sweeps) {
    const std::uint64_t events = network_.events();
    progress();
    if (network_.events() != events) {
      idle_sweeps = 0;
    }
  }
}

void Job::run(const std::function<ucc_coll_args_t(Rank)>& args_of, std::string_view algorithm) {
  std::vector<Owned<ucc_coll_req>> requests;
  for (Rank rank = 0; rank < size(); ++rank) {
    ucc_coll_args_t args = args_of(rank);
    ucc_coll_req_h request = nullptr;
    check(ucc_collective_init(&args, &request, world_[rank]), "initialising a request");
    requests.emplace_back(request, ucc_collective_finalize);
    const char* transport = nullptr;
    const char* chosen = nullptr;
    check(stretto_request_choice(request, &transport, &chosen), "asking for the choice");
    require(algorithm.empty() || algorithm == chosen, "{} was chosen, and not {}", chosen,
            algorithm);
    check(ucc_collective_post(request), "posting");
  }
  for (const Owned<ucc_coll_req>& request : requests) {
    progress_until([&] { return ucc_collective_test(request.get()) != UCC_INPROGRESS; });
    check(ucc_collective_test(request.get()), "running a request");
  }
  require_quiet();
}

void Job::require_quiet() const {
  require(!network_.violation(), "{}", network_.violation().value_or(""));
  if (network_.unclaimed_messages() != 0) {
    fail(UCC_ERR_NO_MESSAGE, "{} messages were left over:{}", network_.unclaimed_messages(),
         network_.describe_waits());
  }
}

}  // namespace stretto::test

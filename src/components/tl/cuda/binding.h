#pragma once

#include "base/queue.h"
#include "components/tl/cuda/arenas.h"
#include "components/tl/cuda/exports.h"
#include "components/tl/cuda/graph_resources.h"
#include "components/tl/cuda/imports.h"
#include "components/tl/cuda/links.h"
#include "components/tl/cuda/pairs.h"
#include "components/tl/cuda/shared_slabs.h"
#include "components/tl/cuda/signboard.h"

namespace stretto::gpu {

class KernelTask;

// A task whose work is on a stream.
struct OpenKernel {
  KernelTask& task;
  OpenKernel* next = nullptr;
};

// A team's ranks, tied to their GPUs and to each other's memory. It is the host's side of a Fabric.
class Binding final : Postbox::Reader, NonMovable {
 public:
  // Local. It is of use once the ranks have voted for it. If `team` is one node of `whole`, ranks
  // are named as they are there.
  Binding(Team& team, Device& device, Postbox& postbox, const Settings& settings, const Logger& log,
          Team* whole = nullptr);
  ~Binding();

  // To the ranks that this one has heard from. After the vote, between any two of the team.
  Link worst_link() const { return worst_link_; }
  void agree_on_worst_link(Link link) { worst_link_ = link; }

  Device& device() const { return device_; }
  Arenas& arenas() { return arenas_; }
  SharedSlabs& slabs() { return slabs_; }
  GraphResources& graph_resources() { return graph_resources_; }
  Queue<OpenKernel>& open_kernels() { return open_kernels_; }
  Pairs& pairs() { return pairs_; }
  const Settings& settings() const { return settings_; }
  const Logger& log() const { return log_; }

  // Rank 0 makes the signboard, and the others wait to hear of it. Any may fail to open it.
  void offer_signboard();
  bool heard_of_signboard() const { return heard_of_signboard_; }
  Signboard* signboard() { return signboard_.get(); }

  void before_post() { is_attended_ = true; }

  // A collective's kernel announces its end by its ticket. Tickets rise in the order of launches.
  std::uint64_t take_ticket() { return ++tickets_; }
  bool has_finished(std::uint64_t ticket) const { return finished_ticket() >= ticket; }
  // How peers can reach `buffer`, for the kernel with that ticket, or with none for a graph.
  Exposure expose(ConstBytes buffer, std::string_view role, std::uint64_t ticket);
  // Starts to map `buffer` for the peers, and returns whether that is still under way.
  bool is_mapping(ConstBytes buffer);
  // For that many bytes that peers will never be able to reach.
  void expect_staging(std::size_t bytes);

  Fabric fabric_for(const Call& call) const;
  LaunchShape mover_shape(std::uint32_t blocks) const;
  // A call's blocks wait for each other, so those of all ranks on a GPU must fit it at once.
  std::uint32_t blocks_for(std::uint32_t sm_budget) const;
  bool shares_gpu() const { return ranks_on_gpu_ > 1; }
  // Whether ranks can each hold one SM more than that without keeping another rank from starting.
  bool may_start_early() const;

  // The rest is in binding_faults.cpp.

  // Ends this rank's waits, and through them those of its peers. The team is of no use afterwards.
  void abort();
  // Ends the waits for one rank: calls that mask go on without it, and others fail.
  void lose(Rank rank);
  bool has_failed() const;
  // Whether a kernel of this call halts if it fails.
  bool halts(const Call& call) const;
  // Why the team's kernels have stopped, if they have.
  std::optional<Error> failure() const;
  // A replayed graph has no request, so this is how the team learns of its faults.
  void report_faults();
  // The ranks for which a wait has dragged on.
  std::vector<Rank> awaited() const;
  // The same for a request that the core is watching, and whose stall it will log itself.
  void list_awaited(std::vector<Rank>& ranks);
  // For the watchdog, which has not entered the context. Ends the process if a kernel has halted.
  void watch_kernels();
  // Waits for the graphs that are running.
  void await_replays() const;
  // The same, if their failure would end the process.
  void before_exit() const;

 private:
  static bool is_on_stream(const Call& call) { return call.stream || call.named_stream; }

  void read(const Note& note, const Descriptor& memory) override;
  void tend() override;
  void unmap_freed_memory() override;
  bool awaits_unmapping() const override;
  void lift_holds();
  Way find_way(ConstBytes buffer, std::optional<std::uint64_t> ticket, Exposure& exposure);
  bool shares_buffers() const;
  void tend_buffers(bool thoroughly);
  Status& status() const { return *reinterpret_cast<Status*>(status_.get()); }
  std::uint32_t tile_bytes() const;
  std::uint64_t finished_ticket() const;
  void open_signboard(const Descriptor& file);
  void meet(const Note& offer);
  Rank in_whole(Rank named) const;
  Error error_of(std::uint32_t failure_word) const;
  [[noreturn]] void end_halted_process(std::uint32_t failure_word);
  void look_at_waits();
  void look_for_stall(const std::vector<Rank>& ranks);
  void look_for_departed(const std::vector<Rank>& ranks);

  Team& team_;
  Team& whole_;
  Device& device_;
  Postbox& postbox_;
  const Settings& settings_;
  const Logger& log_;
  Arenas arenas_;
  SharedSlabs slabs_;
  Exports exports_;
  Imports imports_;
  GraphResources graph_resources_;
  Queue<OpenKernel> open_kernels_;
  Pairs pairs_;
  Stager::Block status_;
  std::unique_ptr<Signboard> signboard_;
  bool heard_of_signboard_ = false;
  Machine machine_;
  std::vector<Link> links_;
  std::uint64_t tickets_ = 0;
  std::vector<double> exited_at_;  // For each rank. It is the watchdog's own.
  double next_look_ = 0;
  std::vector<Rank> departed_;  // Awaited, and gone, at the last look.
  std::vector<Rank> stalled_on_;
  double warn_at_ = 0;
  bool is_attended_ = false;  // A request has been posted or watched since the last look.
  Rank ranks_on_gpu_ = 1;
  Link worst_link_ = Link::same_gpu;
};

}  // namespace stretto::gpu

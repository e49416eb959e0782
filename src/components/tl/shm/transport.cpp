// tl/shm: collectives among the ranks of one node, through shared memory.
#include <unistd.h>

#include <bit>

#include "algorithms/channel_transport.h"
#include "components/tl/shm/shm_wire.h"
#include "core/entry_point.h"
#include "core/team.h"

namespace stretto::shm {
namespace {

constexpr std::size_t smallest_ring = 64 * kib;

constexpr BytesSetting ring_size{
    "TL_SHM_RING_SIZE",
    "auto",
    "The shared memory for each ordered pair of local ranks, rounded up to a power of two. auto is "
    "8M divided by the machine's cores, kept between 64k and 256k.",
    {.least = smallest_ring, .most = 16 * mib, .automatic = true, .team_wide = true}};

constexpr BytesSetting piece_size{"TL_SHM_PIECE_SIZE",
                                  "32k",
                                  "The longest message that is sent without waiting for its "
                                  "receiver, and the unit in which longer "
                                  "ones are pipelined. At most a quarter of the ring is used.",
                                  {.least = 256, .team_wide = true}};

constexpr BytesSetting single_copy_size{
    "TL_SHM_SINGLE_COPY_SIZE", "64k",
    "Messages of at least this size are copied once, by process_vm_readv, where the system allows "
    "it. "
    "inf turns that off. Memory from stretto_mem_alloc needs no system call."};

std::size_t ring_bytes_of(const Config& config) {
  const std::size_t asked = config.get(ring_size);
  const std::size_t share = 8 * mib / std::max(1L, sysconf(_SC_NPROCESSORS_CONF));
  return asked != 0 ? std::bit_ceil(asked)
                    : std::clamp(std::bit_floor(share), smallest_ring, 256 * kib);
}

Limits limits_of(const Config& config) {
  return {.piece_bytes =
              std::min(config.get(piece_size), ring_bytes_of(config) / 4) / cache_line * cache_line,
          .single_copy_bytes = config.get(single_copy_size)};
}

class ShmContext : public TransportContext {
 public:
  ShmContext(Context& context, const Logger& log, const Tuning& tuning)
      : node_(context.self().location.node),
        log_(log),
        tuning_(tuning),
        wire_(context, ring_bytes_of(context.config()), limits_of(context.config())) {}

  std::vector<std::byte> address() const override {
    const InboxAddress address = wire_.address();
    return {bytes_of(address).begin(), bytes_of(address).end()};
  }

  void meet(const Peer& peer) override {
    if (peer.location.node != node_) {
      return;
    }
    InboxAddress address{};
    copy(bytes_of(address), peer.address("shm").value());
    if (!wire_.connect(peer, address)) {
      log_.info("the memory of {} cannot be read, so its long messages are copied twice",
                peer.describe());
    }
  }

  Wire* wire() override { return &wire_; }
  void tend() override { wire_.tend(); }

  std::unique_ptr<TransportTeam> join(Team& team) override {
    return std::make_unique<ChannelTeam>(team, wire_, tuning_);
  }

 private:
  std::uint64_t node_;
  const Logger& log_;
  Tuning tuning_;
  ShmWire wire_;
};

class ShmTransport : public Transport {
 public:
  std::string_view name() const override { return "shm"; }
  std::uint32_t score() const override { return 30; }
  bool serves(const TeamShape& shape) const override { return shape.nodes == 1; }
  bool carries_messages() const override { return true; }

  std::vector<const Setting*> settings() const override {
    return tuning_.with({&ring_size, &piece_size, &single_copy_size});
  }

  std::vector<const Algorithm*> algorithms() const override {
    std::vector<const Algorithm*> all = portable_collectives();
    const std::vector<const Algorithm*> expert = portable_expert_algorithms();
    all.insert(all.end(), expert.begin(), expert.end());
    return all;
  }

  // A round costs a cache miss, or a time slice when cores are shared, and a message costs little.
  // So small teams do everything in one round or two, and only large ones use trees.
  std::string default_tuning(const TeamShape& /*shape*/) const override {
    return "allreduce:[1-16]:0-4k:@direct # allreduce:[1-16]:4k-inf:@direct_two_shot #"
           "allreduce:[17-inf]:0-16k:@knomial # allreduce:[17-inf]:16k-inf:@sra_knomial #"
           "reduce:[1-4]:@direct # reduce:[5-inf]:64k-inf:@srg #"
           "reduce_scatter,reduce_scatterv:[1-32]:@direct #"
           "allgather,allgatherv:[1-16]:@linear # allgather,allgatherv:[17-inf]:0-64k:@knomial #"
           "allgather,allgatherv:[17-inf]:64k-inf:@ring #"
           "gather,scatter:[1-32]:@linear # gather,scatter:[33-inf]:64k-inf:@linear #"
           "alltoall:[33-inf]:0-2k:@bruck";
  }

  std::unique_ptr<TransportContext> open(Context& context, const Logger& log) const override {
    return std::make_unique<ShmContext>(context, log, tuning_.read(context.config()));
  }

 private:
  TuningSettings tuning_{"TL_SHM"};
};

}  // namespace
}  // namespace stretto::shm

STRETTO_COMPONENT(stretto::shm::ShmTransport);

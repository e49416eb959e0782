#include "proxy/refusals.h"

namespace stretto::proxy {
namespace {

std::string spell(Word value, Word most_in_field) {
  return fmt::format("{}{}", value, value == most_in_field ? " or more" : "");
}

void check_range(const Site& site, const fifo::Command& command, Rank owner, std::uint32_t region,
                 Word offset) {
  const char* const verb = command.verb == fifo::Verb::get ? "get" : "put";
  if (region >= site.regions.size()) {
    fail(UCC_ERR_INVALID_PARAM, "a {} names region {}, but there are only {}", verb,
         spell(region, fifo::most_in_region_field), site.regions.size());
  }
  const std::uint64_t size = site.region_sizes[owner * site.regions.size() + region];
  if (offset > size || command.amount > size - offset) {
    fail(UCC_ERR_INVALID_PARAM,
         "a {} of {} bytes at offset {} leaves region {} of {}, which has {} bytes", verb,
         spell(command.amount, fifo::most_in_word), spell(offset, fifo::most_in_word), region,
         site.team.describe(owner), size);
  }
}

}  // namespace

void check_ranges(const Site& site, const fifo::Command& command) {
  if (command.verb != fifo::Verb::signal && command.amount != 0) {
    check_range(site, command, site.team.rank(), command.own_region, command.own_offset);
    check_range(site, command, command.peer, command.peer_region, command.peer_offset);
  }
}

void fail_with_complaint(const Site& site, Word complaint) {
  using fifo::Complaint;
  const auto about = static_cast<std::uint32_t>(complaint >> 32);
  const std::string self = site.team.describe(site.team.rank());
  const double seconds = static_cast<double>(site.handle.timeout_ns) / 1e9;
  switch (static_cast<Complaint>(complaint & 0xff)) {
    case Complaint::no_signal:
      fail(UCC_ERR_TIMED_OUT, "{} waited {} s for a signal from {}", self, seconds,
           site.team.describe(about));
    case Complaint::no_flush:
      fail(UCC_ERR_TIMED_OUT, "{} waited {} s for a flush of the channel to {}", self, seconds,
           site.team.describe(about));
    case Complaint::bad_peer:
      fail(UCC_ERR_INVALID_PARAM, "{} used a channel to rank {}, but the team has {} ranks", self,
           about, site.team.size());
    case Complaint::bad_signal:
      fail(UCC_ERR_INVALID_PARAM, "{} used signal {}, but num_signals is {}", self, about,
           site.handle.signals);
    case Complaint::bad_amount:
      fail(UCC_ERR_INVALID_PARAM, "{} used signal {} with an amount of 2^62 or more", self, about);
    default:
      fail(UCC_ERR_TIMED_OUT, "{} waited {} s for room in its FIFO{}", self, seconds,
           site.stalled_by ? ", behind commands for " + site.team.describe(*site.stalled_by) : "");
  }
}

}  // namespace stretto::proxy

#include "algorithms/tuning.h"

namespace stretto {
namespace {

constexpr SettingRules setting_rules{
    .most = 65535, .automatic = true, .team_wide = true, .per_team = true};

}  // namespace

TuningSettings::OwnedSetting::OwnedSetting(std::string_view prefix, std::string_view suffix,
                                           std::string_view help, Rank fallback)
    : name(fmt::format("{}_{}", prefix, suffix)),
      fallback_text(std::to_string(fallback)),
      setting(name, fallback_text, help, setting_rules) {}

TuningSettings::TuningSettings(std::string_view prefix, const Tuning& defaults)
    : defaults_(defaults),
      radix_(prefix, "KN_RADIX", "Radix of k-nomial trees and exchanges. Below 2, the default.",
             defaults.radix),
      barrier_radix_(prefix, "BARRIER_KN_RADIX",
                     "Radix of barrier, fanin and fanout. Below 2, the default.",
                     defaults.barrier_radix),
      window_(prefix, "ALLTOALL_PAIRWISE_NUM_POSTS",
              "Peers with which a pairwise, batched or rooted linear algorithm has transfers open. "
              "0 for the default.",
              defaults.window) {}

std::vector<const Setting*> TuningSettings::with(std::vector<const Setting*> others) const {
  others.insert(others.end(), {&radix_.setting, &barrier_radix_.setting, &window_.setting});
  return others;
}

Tuning TuningSettings::read(const Config& config) const {
  const auto value_of = [&](const OwnedSetting& owned, Rank least, Rank fallback) {
    const auto value = static_cast<Rank>(config.get(owned.setting));
    return value < least ? fallback : value;
  };
  return {.radix = value_of(radix_, 2, defaults_.radix),
          .barrier_radix = value_of(barrier_radix_, 2, defaults_.barrier_radix),
          .window = value_of(window_, 1, defaults_.window)};
}

std::string network_default_tuning(const TeamShape& shape) {
  std::string rules =
      "allgather:4k-inf:@ring#allgatherv:0-4k:@knomial#allreduce:4k-inf:@sra_knomial#"
      "reduce:32k-inf:@srg#scatter:32k-inf:@linear";
  if (shape.size >= 3) {
    rules += "#bcast:32k-inf:@sag_knomial";
  }
  // On fewer ranks, Bruck's algorithm saves no message.
  if (shape.size >= 4) {
    rules += fmt::format("#alltoall:0-{}:@bruck", std::uint64_t{129} * shape.size);
  }
  return rules;
}

}  // namespace stretto

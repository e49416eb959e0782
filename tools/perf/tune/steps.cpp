#include "perf/tune/steps.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "memory/datatype.h"
#include "perf/flow.h"
#include "perf/traffic.h"

namespace stretto::perf {
namespace {

constexpr std::uint64_t default_largest_size = 16 * mib;
constexpr std::uint64_t default_last_count_without_size = 64 * kib;

// The size that the selector looks up for a count of one. Zero where it sees no size.
std::uint64_t size_per_count(Op op, const Options& options) {
  const Movement movement = flow_of(op).movement;
  if (movement == Movement::none || op == Op::alltoallv || op == Op::gatherv ||
      op == Op::scatterv) {
    return 0;
  }
  const bool of_one_block = movement == Movement::vector || op == Op::reduce_scatter;
  return Datatype(options.datatype_or_float()).bytes() * (of_one_block ? 1 : options.ranks);
}

// A round number near the geometric middle: above `lower`, and at most `upper`.
std::uint64_t size_between(std::uint64_t lower, std::uint64_t upper) {
  const double middle = std::sqrt(static_cast<double>(lower) * static_cast<double>(upper));
  const std::uint64_t unit =
      std::max<std::uint64_t>(std::bit_floor(static_cast<std::uint64_t>(middle)) / 2, 1);
  const auto near =
      static_cast<std::uint64_t>(std::llround(middle / static_cast<double>(unit))) * unit;
  return std::clamp(near, lower + 1, upper);
}

}  // namespace

void choose_default_counts(Op op, Options& options) {
  if (!options.counts_given) {
    const std::uint64_t unit = size_per_count(op, options);
    options.first_count = 1;
    options.last_count =
        unit > 0 ? divide_up(default_largest_size, unit) : default_last_count_without_size;
  }
}

std::vector<TuningStep> tuning_steps(Op op, const Options& options) {
  const std::uint64_t unit = size_per_count(op, options);
  if (unit == 0) {
    return {TuningStep{}};
  }
  std::vector<TuningStep> steps;
  for (const Traffic& traffic : make_schedule(options).steps) {
    if (const std::uint64_t size = traffic.count() * unit; size > 0) {
      const std::uint64_t first = !steps.empty()        ? steps.back().sizes.last + 1
                                  : traffic.count() > 1 ? size_between(size / options.factor, size)
                                                        : 0;
      steps.push_back(
          {traffic.count(), size, {first, size_between(size, size * options.factor) - 1}});
    }
  }
  require(!steps.empty(), "--tune needs a count above zero");
  // Bandwidth alone decides from here on, and gradients can have any length.
  if (options.on_gpu() && steps.back().size >= default_largest_size) {
    steps.back().sizes.last = unlimited;
  }
  return steps;
}

}  // namespace stretto::perf

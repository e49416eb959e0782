#include "perf/ep/inputs.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace stretto::perf::ep {
namespace {

std::uint64_t stir(std::uint64_t state, std::uint64_t value) {
  state = (state ^ (state >> 29) ^ value) * 0xd6e8'feb8'6659'fd93 + 1;
  state = (state ^ (state >> 32)) * 0xd6e8'feb8'6659'fd93;
  return state ^ (state >> 32);
}

double fraction(std::uint64_t bits) { return static_cast<double>(bits >> 11) * 0x1p-53; }

// Shapes random words into elements: it keeps some bits, then raises the exponents.
struct WordShape {
  std::uint32_t keep = UINT32_MAX;
  std::uint32_t add = 0;
};

void write_words(std::uint64_t key, WordShape shape, std::byte* out, std::size_t bytes) {
  const auto word_at = [=](std::size_t place) {
    auto word = static_cast<std::uint32_t>(key) + static_cast<std::uint32_t>(place) * 0x9e37'79b9;
    word = (word ^ (word >> 15)) * 0x2c1b'3c6d;
    return ((word ^ (word >> 14) ^ static_cast<std::uint32_t>(key >> 32)) & shape.keep) + shape.add;
  };
  for (std::size_t place = 0; place < bytes / 4; ++place) {
    const std::uint32_t word = word_at(place);
    std::memcpy(out + 4 * place, &word, 4);
  }
  const std::uint32_t last = word_at(bytes / 4);
  std::memcpy(out + bytes / 4 * 4, &last, bytes % 4);
}

constexpr std::uint32_t both_halves = 0x0001'0001;

// Sixteen binades, so that a cast reaches FP8's subnormals and sums are inexact.
WordShape bfloat16_from(std::uint32_t least_exponent) {
  return {0x87ff * both_halves, (least_exponent << 7) * both_halves};
}

}  // namespace

enum class Inputs::Stream : std::uint8_t {
  expert,
  weight,
  token,
  scale,
  expert_row,
  row_weight,
  bias,
  load,
  change
};

template <class... Places>
std::uint64_t Inputs::draw(Stream stream, Places... places) const {
  const std::uint64_t round = stream == Stream::expert ? round_.routing : round_.payload;
  std::uint64_t state = stir(stir(workload_.seed, static_cast<std::uint64_t>(stream) << 56), round);
  ((state = stir(state, places)), ...);
  return state;
}

Inputs::Inputs(const Workload& workload, Round round) : workload_(workload), round_(round) {
  for (Rank src_rank = 0; src_rank < workload.ranks(); ++src_rank) {
    const std::span indices(indices_.emplace_back(workload.tokens[src_rank] * workload.top_k));
    for (std::size_t token = 0; token < workload.tokens[src_rank]; ++token) {
      choose_experts(src_rank, token, indices.subspan(token * workload.top_k, workload.top_k));
    }
  }
  if (workload.bad_index) {
    indices_[0].at(indices_[0].size() - 1) = *workload.bad_index;
  }
}

void Inputs::choose_experts(Rank src_rank, std::uint32_t token,
                            std::span<std::int64_t> experts) const {
  const std::int64_t count = workload_.experts();
  if (workload_.routing == Routing::one_expert) {
    std::fill(experts.begin(), experts.end(), count - 1);
    return;
  }
  const std::uint64_t key = draw(Stream::expert, src_rank, token);
  for (std::size_t slot = 0; slot < experts.size(); ++slot) {
    const double uniform = fraction(stir(key, slot));
    const double place = workload_.skew == 0 ? uniform : std::pow(uniform, 1 + workload_.skew);
    auto expert = static_cast<std::int64_t>(place * static_cast<double>(count));
    const auto earlier = experts.first(slot);
    if (workload_.routing == Routing::ragged) {
      const std::uint64_t gap = stir(~key, slot) % 8;
      expert = key % 8 == 0 || gap == 0 ? -1 : gap == 1 && slot > 0 ? earlier.front() : expert;
    } else if (std::ssize(earlier) < count) {
      while (std::count(earlier.begin(), earlier.end(), expert) != 0) {
        expert = (expert + 1) % count;
      }
    }
    experts[slot] = expert;
  }
}

float Inputs::weight(Slot slot) const {
  return static_cast<float>(fraction(draw(Stream::weight, slot.src_rank, slot.token, slot.number)));
}

void Inputs::write_token(Rank src_rank, std::uint32_t token, std::byte* row) const {
  if (!workload_.casts()) {
    write_words(draw(Stream::token, src_rank, token), {}, row, workload_.received_bytes());
    return;
  }
  for (std::size_t group = 0; group * group_channels < workload_.hidden; ++group) {
    write_token_group(src_rank, token, group, row + 2 * group * group_channels);
  }
}

std::size_t Inputs::write_token_group(Rank src_rank, std::uint32_t token, std::size_t group,
                                      std::byte* out) const {
  const std::size_t channels = std::min(group_channels, workload_.hidden - group * group_channels);
  const std::uint64_t key = draw(Stream::token, src_rank, token, group);
  // Some groups are all zero, and some lie below the least amax.
  const std::uint32_t size = key % 41;
  write_words(key, size == 0 ? WordShape{0, 0} : bfloat16_from(90 + size), out, 2 * channels);
  return channels;
}

std::uint32_t Inputs::scale(Rank src_rank, std::uint32_t token, std::size_t item) const {
  return static_cast<std::uint32_t>(draw(Stream::scale, src_rank, token, item));
}

void Inputs::write_summand(std::uint64_t key, std::byte* row) const {
  if (workload_.combine_type == UCC_DT_BFLOAT16) {
    write_words(key, bfloat16_from(115), row, 2 * workload_.hidden);
  } else if (workload_.combine_type == UCC_DT_FLOAT16) {
    write_words(key, {0x9fff * both_halves, (10 << 10) * both_halves}, row, 2 * workload_.hidden);
  } else {
    write_words(key, {0x87ff'ffff, 115 << 23}, row, 4 * workload_.hidden);
  }
}

std::int64_t Inputs::changed_index(Slot slot) const {
  const std::uint64_t key = draw(Stream::change, slot.src_rank, slot.token);
  if (stir(key, slot.number) % 4 == 0) {
    return -1;
  }
  slot.number = (slot.number + (key % 2 == 0 ? 0 : key / 2 % workload_.top_k)) % workload_.top_k;
  return index(slot);
}

std::optional<float> Inputs::combine_weight(Slot slot) const {
  const std::int64_t expert = index(slot);
  if (!workload_.changes_slots || changed_index(slot) == expert) {
    return weight(slot);
  }
  std::vector<Slot> vacated;
  std::vector<Slot> taken;
  for (Slot other{slot.src_rank, slot.token, 0}; other.number < workload_.top_k; ++other.number) {
    if ((index(other) == expert) != (changed_index(other) == expert)) {
      (index(other) == expert ? vacated : taken).push_back(other);
    }
  }
  for (std::size_t i = 0; i < taken.size() && i < vacated.size(); ++i) {
    if (vacated[i].number == slot.number) {
      return weight(taken[i]);
    }
  }
  return std::nullopt;
}

void Inputs::write_expert_row(Rank owner, Slot slot, std::byte* row) const {
  if (workload_.changes_slots && !combine_weight(slot)) {
    // NaN in every type.
    std::memset(row, 0xff, workload_.hidden * bytes_per_element(workload_.combine_type));
    return;
  }
  write_summand(draw(Stream::expert_row, owner, slot.src_rank, slot.token, slot.number), row);
}

float Inputs::row_weight(Rank owner, Slot slot) const {
  return static_cast<float>(
      1 + fraction(draw(Stream::row_weight, owner, slot.src_rank, slot.token, slot.number)));
}

void Inputs::write_bias(unsigned which, Rank src_rank, std::uint32_t token, std::byte* row) const {
  write_summand(draw(Stream::bias, which, src_rank, token), row);
}

// Close enough below 2^32 that a 32-bit addition would lose a carry.
std::int64_t Inputs::earlier_load(std::uint32_t expert) const {
  return UINT32_MAX - static_cast<std::int64_t>(draw(Stream::load, expert) % 4);
}

}  // namespace stretto::perf::ep

// Hashes that every rank computes alike, for keys and signatures. They resist no attacker.
#pragma once

#include <cstdint>
#include <string_view>

namespace stretto {

constexpr std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
  constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
  const std::uint64_t product = (hash * golden_ratio + value + 1) * golden_ratio;
  return product ^ (product >> 32);
}

constexpr std::uint64_t mix(std::uint64_t hash, std::string_view text) {
  for (const char letter : text) {
    hash = mix(hash, static_cast<unsigned char>(letter));
  }
  return mix(hash, text.size());
}

template <class... Values>
constexpr std::uint64_t hash_of(const Values&... values) {
  std::uint64_t hash = 0;
  ((hash = mix(hash, values)), ...);
  return hash;
}

}  // namespace stretto

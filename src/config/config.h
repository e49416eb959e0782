#pragma once

#include <cstdio>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "base/log.h"
#include "config/setting.h"

namespace stretto {

// The value of every declared setting. A value is checked when it is set, so reading cannot fail.
// Reading parses text: do it when a context opens, never per team or per call.
class STRETTO_EXPORT Config {
 public:
  struct Entry {
    const Setting* setting;
    std::string value;
    std::string origin;  // The variable or call that set it. Empty for the default.
  };

  explicit Config(std::span<const Setting* const> settings);

  // Applies UCC_*, then <prefix>_UCC_*. Warns about names that nothing declares.
  void read_environment(std::string_view prefix);

  const std::string& prefix() const { return prefix_; }

  // Returns false if neither Stretto nor upstream UCC knows `name`.
  bool set(std::string_view name, std::string_view value, std::string_view origin);

  bool get(const FlagSetting& setting) const;
  std::uint64_t get(const NumberSetting& setting) const;
  std::uint64_t get(const BytesSetting& setting) const;
  double get(const SecondsSetting& setting) const;
  std::size_t get(const ChoiceSetting& setting) const;
  const std::string& get(const TextSetting& setting) const { return entry(setting).value; }

  const Entry& entry(const Setting& setting) const;
  const std::map<std::string_view, Entry>& entries() const { return entries_; }

  // Covers the team-wide ones among `settings`, by meaning: 4k and 4096 hash alike.
  std::uint64_t hash(std::span<const Setting* const> settings) const;

  void print(std::FILE* stream, bool with_help, bool with_hidden) const;

 private:
  bool belongs_to_absent_transport(std::string_view name) const;
  void warn_unknown(std::string_view variable, std::string_view name) const;

  std::map<std::string_view, Entry> entries_;
  std::string prefix_;
};

// The accepted values in words, such as "y or n".
STRETTO_EXPORT std::string describe_values(const Setting& setting);

}  // namespace stretto

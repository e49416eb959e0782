#pragma once

#include <optional>

#include "perf/family.h"

namespace stretto::perf {

using Families = std::vector<std::unique_ptr<Family>>;

struct Command {
  Options options;
  const Family* family = nullptr;
};

// Nothing if help was asked for, and has been printed.
std::optional<Command> parse_command_line(int argc, char** argv, const Families& families);

}  // namespace stretto::perf

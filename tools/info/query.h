#pragma once

#include <map>
#include <string>

#include "info/explain.h"

namespace stretto::info {

// From the values of --explain and the options that go with it, by their names without dashes.
Query read_query(const std::map<std::string_view, std::string>& options);

}  // namespace stretto::info

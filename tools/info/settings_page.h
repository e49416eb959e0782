#pragma once

#include "core/registry.h"

namespace stretto::info {

// Prints every setting of the core and of the loaded components, at its default, as Markdown.
void print_settings_page(const Registry& registry);

}  // namespace stretto::info

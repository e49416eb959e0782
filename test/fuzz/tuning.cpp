// The libFuzzer target for TUNE rules.
#include "config/properties.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  stretto::test::check_tuning_properties({reinterpret_cast<const char*>(data), size});
  return 0;
}

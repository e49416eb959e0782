#include "api/newer_versions.h"

#include "base/error.h"
#include "base/log.h"

namespace stretto::api {
namespace {

constexpr unsigned latest_known_minor_version = 10;

std::string describe_unknown(std::string_view name, std::uint64_t bits) {
  return fmt::format("the program sets {:#x} in {}, which UCC {} and so this library lacks", bits,
                     name, UCC_VERSION_STRING);
}

}  // namespace

CallerVersion::CallerVersion(unsigned major_version, unsigned minor_version)
    : is_newer_(std::pair(major_version, minor_version) >
                std::pair<unsigned, unsigned>(UCC_API_MAJOR, UCC_API_MINOR)) {
  if (major_version != UCC_API_MAJOR || minor_version > latest_known_minor_version) {
    Logger().warn("the program was built for UCC {}.{}, and this library implements {}",
                  major_version, minor_version, UCC_VERSION_STRING);
  }
}

void CallerVersion::warn_of_unknown(std::string_view name, std::uint64_t mask,
                                    std::uint64_t known) const {
  if (is_newer_ && (mask & ~known) != 0) {
    Logger().warn("{}. It is ignored", describe_unknown(name, mask & ~known));
  }
}

void CallerVersion::refuse_unknown(std::string_view name, std::uint64_t mask,
                                   std::uint64_t known) const {
  if (is_newer_ && (mask & ~known) != 0) {
    fail(UCC_ERR_NOT_IMPLEMENTED, "{}", describe_unknown(name, mask & ~known));
  }
}

}  // namespace stretto::api

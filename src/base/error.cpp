#include "base/error.h"

#include <cerrno>
#include <system_error>

namespace stretto {

void throw_error(ucc_status_t status, fmt::string_view format, fmt::format_args args) {
  throw Error(status, fmt::vformat(format, args));
}

void fail_with_errno(std::string_view action) {
  const int cause = errno;
  fail(cause == ENOMEM ? UCC_ERR_NO_MEMORY : UCC_ERR_NO_RESOURCE, "{} failed: {}", action,
       std::generic_category().message(cause));
}

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {UCC_ERR_NO_MEMORY, "out of memory"};
  } catch (const std::exception& error) {
    return {UCC_ERR_NO_MESSAGE, error.what()};
  } catch (...) {
    return {UCC_ERR_NO_MESSAGE, "an exception of unknown type"};
  }
}

}  // namespace stretto

// Inside the library a failure is an exception. The C boundary logs it and returns its status.
#pragma once

#include <ucc/api/ucc_status.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/format.h"
#include "base/types.h"

namespace stretto {

// An exception with a UCC status and a message.
class STRETTO_EXPORT Error : public std::runtime_error {
 public:
  Error(ucc_status_t status, const std::string& message)
      : std::runtime_error(message), status_(status) {}

  ucc_status_t status() const { return status_; }

 private:
  ucc_status_t status_;
};

// Fails one request whose protocol ran to completion. Any other Error in flight fails the team.
class STRETTO_EXPORT RequestError : public Error {
 public:
  using Error::Error;
};

// Fails one request before it has taken any part. The team fails only if a peer waits in that call.
class STRETTO_EXPORT RunRefused : public RequestError {
 public:
  using RequestError::RequestError;
};

[[noreturn]] STRETTO_EXPORT void throw_error(ucc_status_t status, fmt::string_view format,
                                             fmt::format_args args);

template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ucc_status_t status,
                                                 fmt::format_string<const Args&...> format,
                                                 const Args&... args) {
  throw_error(status, format_text(format), fmt::make_format_args(args...));
}

template <class T>
std::conditional_t<std::is_scalar_v<T>, T, const T&> copy_if_scalar(const T& value) {
  return value;
}

// Refuses a caller's argument unless `condition` holds.
template <class... Args>
[[gnu::always_inline]] inline void require(bool condition,
                                           fmt::format_string<const Args&...> format,
                                           const Args&... args) {
  if (!condition) [[unlikely]] {
    // Copies, so that the caller's values need no address while the condition holds.
    fail<Args...>(UCC_ERR_INVALID_PARAM, format, copy_if_scalar(args)...);
  }
}

// Throws an Error with `action`, such as "mapping 4096 bytes", and errno's text.
[[noreturn]] STRETTO_EXPORT void fail_with_errno(std::string_view action);

// The exception being handled, whatever its type.
STRETTO_EXPORT Error current_error();

}  // namespace stretto

// The three ways in which the library fails.
#pragma once

#include <latchkey/detail/os/supported.hpp>

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <stdexcept>
#include <string_view>
#include <system_error>

namespace latchkey::detail {

inline constexpr std::string_view kPrefix = "latchkey: ";

// For code that cannot throw. Safe in a signal handler.
[[noreturn, gnu::cold]] inline void die(std::string_view why) noexcept {
  for (const std::string_view part : {kPrefix, why, std::string_view("\n")}) {
    ::syscall(SYS_write, STDERR_FILENO, part.data(), part.size());
  }
  std::abort();
}

template <class Error>
[[noreturn, gnu::cold]] void fail(const Error& error) {
#ifdef __cpp_exceptions
  throw error;
#else
  die(std::string_view(error.what()).substr(kPrefix.size()));
#endif
}

// The system, or a limit, said no.
[[noreturn, gnu::cold]] inline void refuse(int code, std::string_view what) {
  fail(std::system_error(code, std::generic_category(), std::string(kPrefix).append(what)));
}

// The caller broke a rule.
[[noreturn, gnu::cold]] inline void misuse(std::string_view what) {
  fail(std::logic_error(std::string(kPrefix).append(what)));
}

// Passes on the result of a system call, unless it is an error.
template <class Result>
Result checked(Result result, std::string_view what) {
  if (result < 0) refuse(errno, what);
  return result;
}

// Wakers run in signal handlers, where errno belongs to the code that was interrupted.
class KeepErrno {
 public:
  KeepErrno() = default;
  KeepErrno(const KeepErrno&) = delete;
  KeepErrno& operator=(const KeepErrno&) = delete;
  ~KeepErrno() { errno = saved_; }

 private:
  int saved_ = errno;
};

}  // namespace latchkey::detail

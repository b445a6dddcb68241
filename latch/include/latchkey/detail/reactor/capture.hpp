// Carries an exception from a loop to the wait that it belongs to.
#pragma once

#include <latchkey/detail/os/supported.hpp>

#include <exception>

namespace latchkey::detail {

// Calls the function, and returns what it threw, if anything.
[[gnu::always_inline]] inline std::exception_ptr capture(auto function) {
#ifdef __cpp_exceptions
  try {
    function();
  } catch (...) {
    if (std::exception_ptr thrown = std::current_exception()) return thrown;
    throw;  // pthread_cancel is unwinding the thread.
  }
#else
  function();
#endif
  return nullptr;
}

}  // namespace latchkey::detail

// Turns an exception into a value.
#pragma once

#include <latchkey/detail/os/supported.hpp>

#include <exception>

namespace latchkey::detail {

// Runs action(), and returns what it threw, if anything.
template <class Action>
std::exception_ptr attempt(const Action& action) {
#ifdef __cpp_exceptions
  try {
    action();
  } catch (const std::exception&) {
    return std::current_exception();
  }
#else
  action();
#endif
  return nullptr;
}

}  // namespace latchkey::detail

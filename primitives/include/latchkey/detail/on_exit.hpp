#pragma once

#include <latchkey/detail/supported.hpp>

namespace latchkey::detail {

// Runs a function as its scope ends, by return or by exception.
template <class Function>
class [[nodiscard]] OnExit {
 public:
  explicit OnExit(Function function) : function_(function) {}
  OnExit(const OnExit&) = delete;
  OnExit& operator=(const OnExit&) = delete;
  ~OnExit() {
    function_();
  }  // NOLINT(bugprone-exception-escape): a clean-up that fails must end the program.

 private:
  Function function_;
};

}  // namespace latchkey::detail

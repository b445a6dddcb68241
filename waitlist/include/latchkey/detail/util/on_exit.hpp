// OnExit: runs a function as its scope ends, by return or by exception, unless it has been dismissed.
#pragma once

#include <latchkey/detail/os/supported.hpp>

namespace latchkey::detail {

template <class Function>
class [[nodiscard]] OnExit {
 public:
  explicit OnExit(Function function) : function_(function) {}
  OnExit(const OnExit&) = delete;
  OnExit& operator=(const OnExit&) = delete;
  ~OnExit() {
    if (!dismissed_) function_();
  }

  void dismiss() noexcept { dismissed_ = true; }

 private:
  Function function_;
  bool dismissed_ = false;
};

}  // namespace latchkey::detail

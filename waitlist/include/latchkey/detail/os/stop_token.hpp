// std::stop_token, where the standard library has it. libc++ 19 hides it behind -fexperimental-library.
#pragma once

#include <stop_token>
#include <version>

namespace latchkey::detail {

#ifdef __cpp_lib_jthread

using StopToken = std::stop_token;
template <class Function>
using StopCallback = std::stop_callback<Function>;

#else

// Nobody can make one, so the stop forms are declared but cannot be called.
class NoStopToken {
 public:
  [[nodiscard]] bool stop_requested() const noexcept { return false; }

 private:
  NoStopToken() = default;
};

using StopToken = NoStopToken;
template <class Function>
struct StopCallback {
  StopCallback(const StopToken&, Function) noexcept {}
};

#endif

}  // namespace latchkey::detail

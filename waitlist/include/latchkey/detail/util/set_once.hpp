// SetOnce: names something that several threads may race to make. It is zero until one has.
#pragma once

#include <latchkey/platform.hpp>

namespace latchkey::detail {

template <class Platform, class T>
class SetOnce {
 public:
  [[nodiscard]] T get() const noexcept { return value_.load(std::memory_order_acquire); }

  // Returns the first value that was offered. If that is another, the caller disposes of its own.
  T offer(T candidate) noexcept {
    T first{};
    const bool won = value_.compare_exchange_strong(first, candidate, std::memory_order_release,
                                                    std::memory_order_acquire);
    return won ? candidate : first;
  }

 private:
  typename Platform::template Atomic<T> value_{};
};

}  // namespace latchkey::detail

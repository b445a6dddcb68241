// C++26's fetch_max, relaxed.
#pragma once

#include <latchkey/detail/os/supported.hpp>

#include <atomic>

namespace latchkey::detail {

template <class T>
void raise_to(std::atomic<T>& maximum, T value) noexcept {
  T seen = maximum.load(std::memory_order_relaxed);
  while (seen < value && !maximum.compare_exchange_weak(seen, value, std::memory_order_relaxed)) {
  }
}

}  // namespace latchkey::detail

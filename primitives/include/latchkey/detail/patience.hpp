#pragma once

#include <latchkey/detail/backoff.hpp>

namespace latchkey::detail {

// Watches a condition briefly before its thread goes to sleep.
class Patience {
 public:
  explicit Patience(const void* /*object*/) noexcept {}

  template <class Ready>
  bool linger(Ready ready, Deadline /*deadline*/) {
    for (int i = 0; i < 100; ++i) {
      relax();
      if (ready()) return true;
    }
    return false;
  }
};

}  // namespace latchkey::detail

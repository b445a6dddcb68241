// Optional: keeps a sleeping QSBR reader from holding up liburcu's grace periods. Link with liburcu-qsbr.
//
//   urcu_qsbr_register_thread();
//   latchkey::OfflineWhileAsleep offline;
//   while (replayed.wait(next)) read_the_table();
//
// Any wait in the scope may then be a quiescent state, so keep no pointer that RCU protects across one.
// Predicates run online. A thread that was offline before a wait, or is not registered, is left as it was.
#pragma once

#include <latchkey/detail/runtime/runtime.hpp>

#include <urcu/urcu-qsbr.h>

namespace latchkey {

class OfflineWhileAsleep {
 public:
  [[nodiscard]] OfflineWhileAsleep() : scope_(detail::this_process().park_hooks, {go_offline, come_back}) {}

 private:
  static bool& was_online() noexcept {
    static constinit thread_local bool online = false;
    return online;
  }

  static void go_offline() noexcept {
    was_online() = urcu_qsbr_read_ongoing() != 0;  // Under QSBR, to be online is to be reading.
    if (was_online()) urcu_qsbr_thread_offline();
  }

  static void come_back() noexcept {
    if (was_online()) urcu_qsbr_thread_online();
  }

  detail::ScopeStack<detail::ParkHooks>::Scope scope_;
};

}  // namespace latchkey

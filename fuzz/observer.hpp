#pragma once

#include <latchkey/wait_set.hpp>

#include <poll.h>

#include "script.hpp"
#include "support/membarrier.hpp"

namespace latchkey::test {

// Some wakes come by a timer, so a check for one that is due needs patience.
inline bool is_readable(WaitSet& set, bool patient) {
  pollfd handle{set.native_handle(), POLLIN, 0};
  int count = 0;
  while ((count = ::poll(&handle, 1, patient ? 20'000 : 0)) < 0) {
  }
  return count == 1;
}

// Waits without a thread: an armed set, whose handle shows whether it has been woken.
class Observer {
 public:
  explicit Observer(const auto& source) {
    set_.add(source, 0);
    // The first round clears what the eventfd's last borrower left in it.
    require(set_.arm() && set_.poll().empty() && set_.arm(), "a source that is not ready can be armed");
  }

  void require_woken(bool due) {
    if (due) require(is_readable(set_, /*patient=*/true), "a wake that is due arrives");
    if (!due && sleepers_stay_asleep())
      require(!is_readable(set_, /*patient=*/false), "nobody is woken in vain");
  }

 private:
  WaitSet set_;
};

}  // namespace latchkey::test

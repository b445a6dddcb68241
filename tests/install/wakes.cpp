#include <latchkey/latch.hpp>
#include <latchkey/waiters.hpp>

#include <err.h>

#include <thread>

extern "C" [[gnu::visibility("default")]] void wake_when_listed(latchkey::Latch& latch) {
  using std::chrono::steady_clock;
  for (const auto start = steady_clock::now(); steady_clock::now() - start < std::chrono::seconds(30);) {
    for (const latchkey::WaiterInfo& waiter : latchkey::waiters()) {
      if (waiter.label == "the other module") return latch.set();
    }
    std::this_thread::yield();
  }
  errx(1, "the two modules have different tables of waiters");
}

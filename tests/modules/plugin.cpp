#include "plugin.hpp"

#include <latchkey/latchkey.hpp>

#include <thread>

#include "support/pipe.hpp"

namespace {

struct Known {
  latchkey::Latch latch;
  latchkey::ConditionVariable cv;
  latchkey::Watermark mark;
  latchkey::SharedMutex pages;
  std::atomic<bool> flag;
};
static_assert(sizeof(Known) <= sizeof(Objects));

void wait(Objects& objects, Through through) {
  auto& known = reinterpret_cast<Known&>(objects);
  const auto raised = [&known] { return known.flag.load(std::memory_order_acquire); };
  if (through == Through::latch) return known.latch.wait();
  if (through == Through::condition_variable) return known.cv.wait(raised);
  if (through == Through::watermark) return static_cast<void>(known.mark.wait(1));
  if (through == Through::shared_mutex) return known.pages.lock(), known.pages.unlock();
  const latchkey::test::Pipe idle;
  latchkey::WaitSet set;
  set.add(idle.reader(), latchkey::Io::readable, 1);
  set.add(known.cv.when(raised), 2);
  set.wait();
}

void wake(Objects& objects, Through through) {
  auto& known = reinterpret_cast<Known&>(objects);
  if (through == Through::latch) return known.latch.set();
  if (through == Through::watermark) return known.mark.advance(1);
  if (through == Through::shared_mutex) return known.pages.unlock_shared();
  known.flag.store(true, std::memory_order_release);
  known.cv.notify_one();
}

// Often enough that the hold is in this thread's record.
void read_lock(Objects& objects) {
  latchkey::SharedMutex& pages = reinterpret_cast<Known&>(objects).pages;
  for (int i = 0; i < 100; ++i) pages.lock_shared(), pages.unlock_shared();
  pages.lock_shared();
}

// Closed by another thread, it stays mapped until this one lets go of its alive flag.
void use_region() {
  std::optional region = latchkey::Region<int>::anonymous({.waiters = 1, .members = 1});
  std::thread([&region] { region.reset(); }).join();
}

constexpr Plugin kPlugin{wait, wake, read_lock, [] { return latchkey::waiters().size(); }, use_region};

}  // namespace

const Plugin* get_plugin() { return &kPlugin; }

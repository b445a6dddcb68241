#include "plugin.hpp"

#include <latchkey/condition_variable.hpp>
#include <latchkey/wait_set.hpp>
#include <latchkey/waiters.hpp>
#include <latchkey/watermark.hpp>

#include "support/pipe.hpp"

namespace {

struct Known {
  latchkey::Latch latch;
  latchkey::ConditionVariable cv;
  latchkey::Watermark mark;
  std::atomic<bool> flag;
};
static_assert(sizeof(Known) <= sizeof(Objects));

void wait(Objects& objects, Through through) {
  auto& known = reinterpret_cast<Known&>(objects);
  const auto raised = [&known] { return known.flag.load(std::memory_order_acquire); };
  if (through == Through::latch) return known.latch.wait();
  if (through == Through::condition_variable) return known.cv.wait(raised);
  if (through == Through::watermark) return static_cast<void>(known.mark.wait(1));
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
  known.flag.store(true, std::memory_order_release);
  known.cv.notify_one();
}

constexpr Plugin kPlugin{wait, wake, [] { return latchkey::waiters().size(); }};

}  // namespace

const Plugin* get_plugin() { return &kPlugin; }

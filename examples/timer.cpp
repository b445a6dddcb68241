// A timerfd in a WaitSet: a steady tick, however often the other sources fire.
#include <latchkey/wait_set.hpp>
#include <latchkey/watermark.hpp>

#include <err.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <cinttypes>
#include <cstdio>
#include <thread>

enum Tag : std::uint8_t { kTick, kFinished };

int main() {
  latchkey::Watermark progress;
  std::jthread worker([&](const std::stop_token& stop) {
    for (std::uint64_t step = 1; !stop.stop_requested(); ++step) progress.advance_exclusive(step);
    progress.close();
  });

  const int timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
  constexpr timespec kPeriod{.tv_sec = 0, .tv_nsec = 20'000'000};
  const itimerspec schedule{.it_interval = kPeriod, .it_value = kPeriod};
  if (timer < 0 || timerfd_settime(timer, 0, &schedule, nullptr) < 0) err(1, "timerfd");

  latchkey::WaitSet set;
  const latchkey::Source ticks = set.add(timer, latchkey::Io::readable, kTick);
  set.add(progress.at_least(UINT64_MAX), kFinished);  // Ready once it is closed.

  for (int tick = 0;;) {
    for (const latchkey::Event& event : set.wait()) {
      if (event.tag == kFinished) {
        std::puts("finished");
        return 0;
      }

      std::uint64_t periods = 0;  // The timer stays ready until it is read.
      if (read(timer, &periods, sizeof periods) < 0) err(1, "read");
      std::printf("tick %d: %" PRIu64 " steps\n", ++tick, progress.value());
      if (tick < 3) continue;
      set.remove(ticks);  // Before it is closed.
      close(timer);
      worker.request_stop();
    }
  }
}

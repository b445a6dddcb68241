#include "turmoil.hpp"

#include <latchkey/watermark.hpp>

#include <sys/mman.h>

#include <filesystem>
#include <random>

#include "support/child.hpp"
#include "support/threads.hpp"

namespace latchkey::test {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

thread_local std::minstd_rand generator;
steady_clock::time_point end_of_run;
Watermark signals_handled;  // So that handlers wake, and interrupt waits on what they wake.

// Shared with the child.
std::atomic<std::uint64_t>& rounds() {
  static void* const kPage = ::mmap(nullptr, 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  return *static_cast<std::atomic<std::uint64_t>*>(kPage);
}

void on_signal() {
  const detail::KeepErrno keep;
  const std::uint64_t count = signals_handled.value() + 1;
  signals_handled.advance(count);
  const timespec stall{0, 100'000};
  if (count % 4 == 0) ::nanosleep(&stall, nullptr);
}

void disturb(const Child& child) {
  if (random_below(16) == 0) {
    child.stop();
    std::this_thread::sleep_for(random_timeout());
    child.resume();
    return;
  }
  std::error_code gone;
  std::filesystem::directory_iterator thread("/proc/" + std::to_string(child.pid()) + "/task", gone);
  for (; thread != end(thread); thread.increment(gone)) {
    if (random_below(3) == 0) ::tgkill(child.pid(), std::stoi(thread->path().filename()), SIGUSR1);
  }
}

}  // namespace

void run_in_turmoil(const Setting& setting, const std::function<void()>& scenario) {
  const SignalHandler handler(SIGUSR1, on_signal);
  generator.seed(seed());
  std::uint64_t seen = rounds().load(std::memory_order_relaxed);
  Child child([&] {
    pin(0, setting.cores);
    end_of_run = steady_clock::now() + (long_run() ? 5'000ms : 100ms);
    scenario();
  });
  while (!child.has_ended()) {
    std::this_thread::sleep_for(2 * random_timeout());
    const std::uint64_t now = rounds().load(std::memory_order_relaxed);
    if (std::exchange(seen, now) != now) disturb(child);
  }
  EXPECT_TRUE(child.succeeds());
}

bool another_round() {
  rounds().fetch_add(1, std::memory_order_relaxed);
  return steady_clock::now() < end_of_run;
}

void with_threads(unsigned count, const std::function<void(unsigned)>& body,
                  const std::function<void()>& lead) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (unsigned i = 0; i < count; ++i) {
    threads.emplace_back([&body, i, own_seed = generator()] {
      generator.seed(own_seed ^ (i + 1));
      body(i);
    });
  }
  lead();
}

unsigned random_below(unsigned limit) { return static_cast<unsigned>(generator() >> 4) % limit; }

void dawdle() {
  const unsigned dice = random_below(256);
  if (dice == 0) std::this_thread::sleep_for(random_timeout());
  if (dice == 1) std::ignore = signals_handled.wait_for(random_timeout(), signals_handled.value() + 1);
  if (dice == 2) std::this_thread::yield();
  if (dice < 192) return;
  detail::relax(random_below(1U << random_below(10)));
}

}  // namespace latchkey::test

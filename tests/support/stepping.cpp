#include "support/stepping.hpp"

#include <linux/futex.h>
#include <semaphore.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <thread>
#include <utility>

#include "support/watchdog.hpp"

namespace latchkey::test {
namespace {

struct Stepper {
  std::size_t steps_left = 0;
  std::size_t traps = 0;
  const std::function<void()>* handler = nullptr;  // Null once it has run.
  std::array<std::uint8_t, 1 << 16> visits{};      // By the low bits of an instruction's address.
} stepper;

#ifdef __x86_64__
constexpr bool kHasTrapFlag = true;
constexpr greg_t kTrapFlag = 0x100;

bool is_about_to_sleep(const greg_t* registers) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (std::memcmp(reinterpret_cast<const void*>(registers[REG_RIP]), "\x0f\x05", 2) != 0) return false;
  switch (registers[REG_RAX]) {
    case SYS_futex:
      return (registers[REG_RSI] & FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET;
    case SYS_epoll_wait:
      return static_cast<int>(registers[REG_R10]) != 0;
    default:
      return registers[REG_RAX] == SYS_ppoll;
  }
}

// The first trap is raised by hand, and turns stepping on.
void on_trap(int /*signal*/, siginfo_t* /*info*/, void* context) {
  constexpr int kRoundsThatCount = 3;
  greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  registers[REG_EFL] &= ~kTrapFlag;
  if (stepper.handler == nullptr) return;
  ++stepper.traps;
  std::uint8_t& visits = stepper.visits[static_cast<std::uint16_t>(registers[REG_RIP])];
  if (visits < kRoundsThatCount) {
    ++visits;
    --stepper.steps_left;
  }
  if (stepper.steps_left == 0 || is_about_to_sleep(registers)) {
    (*std::exchange(stepper.handler, nullptr))();
  } else {
    registers[REG_EFL] |= kTrapFlag;
  }
}

void start_stepping() {
  struct sigaction action{};
  action.sa_sigaction = on_trap;
  action.sa_flags = SA_SIGINFO;
  ::sigaction(SIGTRAP, &action, nullptr);
  asm volatile("int3" ::: "memory");
}
#else
constexpr bool kHasTrapFlag = false;
void start_stepping() {}
#endif

void await(sem_t& semaphore) {
  while (::sem_wait(&semaphore) != 0) {
  }
}

}  // namespace

bool can_step() { return kHasTrapFlag && !sanitized(); }

void Interruption::run(const std::function<void()>& call, const std::function<void()>& handler) {
  stepper = {.steps_left = step_, .handler = &handler};
  start_stepping();
  call();
  // One instruction, so that a trap cannot come between the look and the change.
  const bool pending =
      std::atomic_ref(stepper.handler).exchange(nullptr, std::memory_order_seq_cst) != nullptr;
  if (pending) handler();
  reached_ = stepper.steps_left == 0;
}

void Interruption::hold(const std::function<void()>& call, const std::function<void()>& meanwhile) {
  sem_t held;
  sem_t released;
  ::sem_init(&held, 0, 0);
  ::sem_init(&released, 0, 0);
  const std::jthread other([&] {
    await(held);
    meanwhile();
    ::sem_post(&released);
  });
  run(call, [&] {
    const int saved = errno;
    ::sem_post(&held);
    await(released);
    errno = saved;
  });
}

void for_each_step(const std::function<void(Interruption&)>& scenario) {
  // The first run binds symbols and makes the library's table. The second is typical.
  for (int i = 0; i < 2; ++i) {
    Interruption rehearsal(SIZE_MAX);
    scenario(rehearsal);
  }
  constexpr std::size_t kTrapsToSpend = 20'000;
  const std::size_t steps = SIZE_MAX - stepper.steps_left;
  const std::size_t traps_for_all = steps * stepper.traps / 2;
  const std::size_t stride = long_run() ? 1 : 1 + traps_for_all / kTrapsToSpend;
  for (std::size_t step = 1 + seed() % stride;; step += stride) {
    feed_watchdog();
    Interruption interruption(step);
    scenario(interruption);
    // A wait adapts its spinning, so one short run does not mean that the end has come.
    if (!interruption.reached() && step > steps) return;
  }
}

}  // namespace latchkey::test

#include "support/threads.hpp"

#include <linux/futex.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>

namespace latchkey::test {
namespace {

std::ifstream open_fact(pid_t thread, const char* name) {
  const std::string id = std::to_string(thread);
  return std::ifstream("/proc/" + id + "/task/" + id + "/" + name);
}

// A thread whose wake is still on its way to an idle core shows its system call as if it slept. Its state
// does not.
bool is_waking_or_running(pid_t thread) {
  std::string stat;
  std::getline(open_fact(thread, "stat"), stat);
  return stat.find(") R ") != std::string::npos;
}

std::size_t count_entries(const char* folder) {
  return static_cast<std::size_t>(std::distance(std::filesystem::directory_iterator(folder), {}));
}

// As the process began, whatever has been pinned since.
const cpu_set_t kUsableCores = [] {
  cpu_set_t cores{};
  ::sched_getaffinity(0, sizeof cores, &cores);
  return cores;
}();

std::array<std::atomic<const std::function<void()>*>, NSIG> handlers;

void handle(int number, void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  ::sigaction(number, &action, nullptr);
}

enum class Frost : std::uint8_t { none, frozen, thawing };
std::atomic<Frost> frost{Frost::none};

}  // namespace

void poll_until(const std::function<bool()>& condition) {
  for (std::chrono::microseconds nap{10}; !condition(); nap = std::min(nap * 2, decltype(nap){1000})) {
    std::this_thread::sleep_for(nap);
  }
}

bool is_asleep(pid_t thread) {
  // Under an emulator /proc gives the host's numbers, so those of x86-64 and of AArch64 both count.
  constexpr std::array kFutex{202L, 98L};
  constexpr std::array kPolls{232L, 281L, 271L, 7L, 22L, 73L};
  if (is_waking_or_running(thread)) return false;
  long call = -1;
  unsigned long address = 0;
  unsigned long operation = 0;
  open_fact(thread, "syscall") >> call >> std::hex >> address >> operation;
  // A mutex sleeps with plain FUTEX_WAIT.
  return std::ranges::count(kPolls, call) != 0 ||
         (std::ranges::count(kFutex, call) != 0 && (operation & FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET);
}

bool is_blocked(pid_t thread) {
  long call = -1;
  return !is_waking_or_running(thread) && open_fact(thread, "syscall") >> call && call >= 0;
}

long times_blocked(pid_t thread) {
  std::ifstream status = open_fact(thread, "status");
  for (std::string word; status >> word;) {
    if (long count = 0; word == "voluntary_ctxt_switches:" && status >> count) return count;
  }
  throw std::runtime_error("there is no thread " + std::to_string(thread));
}

std::size_t open_descriptors() { return count_entries("/proc/self/fd"); }
std::size_t running_threads() { return count_entries("/proc/self/task"); }

std::chrono::nanoseconds thread_cpu_time() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

unsigned usable_cores() { return static_cast<unsigned>(CPU_COUNT(&kUsableCores)); }

void pin(unsigned first, unsigned count) {
  first %= usable_cores();
  cpu_set_t chosen{};
  for (unsigned core = 0, rank = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &kUsableCores) && rank++ - first < count) CPU_SET(core, &chosen);
  }
  ::sched_setaffinity(0, sizeof chosen, &chosen);
}

Thread::Thread(std::function<void()> body)
    : thread_([this, body = std::move(body)] {
        id_.store(::gettid(), std::memory_order_relaxed);
        body();
        done_.store(true, std::memory_order_release);
      }) {}

pid_t Thread::id() const {
  poll_until([this] { return id_.load(std::memory_order_relaxed) != 0; });
  return id_.load(std::memory_order_relaxed);
}

void Thread::signal(int number) { ::pthread_kill(thread_.native_handle(), number); }

bool Thread::falls_asleep() const {
  poll_until([this] { return done() || is_asleep(id()); });
  return !done();
}

Sleeper::Sleeper(std::function<void()> body) : Thread(std::move(body)) {
  if (!falls_asleep()) throw std::logic_error("the thread returned where it should have slept");
}

Freeze::Freeze(Thread& thread) {
  handle(SIGUSR2, [](int) {
    const int saved = errno;
    frost.store(Frost::frozen, std::memory_order_relaxed);
    const timespec nap{0, 100'000};
    while (frost.load(std::memory_order_relaxed) == Frost::frozen) ::nanosleep(&nap, nullptr);
    frost.store(Frost::none, std::memory_order_relaxed);
    errno = saved;
  });
  thread.signal(SIGUSR2);
  poll_until([] { return frost.load(std::memory_order_relaxed) == Frost::frozen; });
}

Freeze::~Freeze() {
  frost.store(Frost::thawing, std::memory_order_relaxed);
  poll_until([] { return frost.load(std::memory_order_relaxed) == Frost::none; });
}

SignalHandler::SignalHandler(int number, std::function<void()> handler)
    : number_(number), handler_(std::move(handler)) {
  handlers.at(number).store(&handler_, std::memory_order_release);
  handle(number, [](int caught) { (*handlers[caught].load(std::memory_order_acquire))(); });
}

SignalHandler::~SignalHandler() { handle(number_, SIG_IGN); }

}  // namespace latchkey::test

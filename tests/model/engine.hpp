// Runs a piece of code again and again under Relacy, once for each way in which its threads can interleave.
//
//   TEST(Latch, HandsOverData) {
//     check(kEverySchedule, [] {
//       Process process;
//       Latch latch;
//       Plain<int> data = 0;
//       run({[&] { data = 1, latch.set(); }, [&] { latch.wait(), require(data == 1); }});
//     });
//   }
//
// A check fails on a data race, a deadlock, a touch of a destroyed object or a false require(), and prints
// the steps that led there. Threads may share only Atomic, Plain and Ghost, and what is built from them.
#pragma once

#include <latchkey/detail/os/deadline.hpp>

#include <atomic>
#include <climits>
#include <functional>
#include <initializer_list>
#include <source_location>

namespace latchkey::model {

using detail::Nanos;
using Where = std::source_location;

// Thread 0 runs the body of a check. The rest are run()'s.
inline constexpr unsigned kThreads = 5;

// Every schedule that takes the processor from a running thread at most so often, and then, if that leaves
// any out, some at random. With LATCHKEY_MODEL=deep in the environment the search goes further.
struct Search {
  int preemptions;
  int deep_preemptions;
  long random = 1000;
  bool prunes = true;  // Whether it skips states that it has been in.
};
inline constexpr Search kEverySchedule{INT_MAX, INT_MAX};
inline constexpr Search kEveryScheduleIfDeep{3, INT_MAX};
constexpr Search within(int preemptions) { return {preemptions, preemptions + 1}; }
constexpr Search at_random(long schedules) { return {0, 0, schedules}; }
// For a check whose schedules are too many even with no preemption.
constexpr Search only_at_random(long schedules) { return {-1, -1, schedules}; }

// Returns the number of schedules that it searched.
long check(Search search, const std::function<void()>& body);

// Runs up to four functions as threads 1, 2..., and returns when each has returned or died.
void run(std::initializer_list<std::function<void()>> threads);

void require(bool condition, Where where = Where::current());

// Returns each number below `count`, in one schedule or another.
unsigned choose(unsigned count);
inline bool maybe() { return choose(2) == 1; }

unsigned this_thread() noexcept;

// How many atomic operations, fences and system calls this thread has made.
unsigned steps_taken() noexcept;

enum class Death : std::uint8_t {
  anywhere,  // Before any one of its writes or system calls.
  asleep,    // In its first sleep.
};

// Runs body(), but dies in it, or else at its end. No destructor runs.
void dying(const std::function<void()>& body, Death death = Death::anywhere);

// Runs body(), and handler() on the same thread at any one of its steps, or else at its end.
void interrupted_by(const std::function<void()>& handler, const std::function<void()>& body);

// A sleep as short as this may time out at any moment. A longer one times out only when no thread can run,
// and that is a lost wakeup unless the check has allowed for the time.
inline constexpr std::chrono::microseconds kBriefly{10};
void allow_time(std::chrono::nanoseconds total) noexcept;

// Lets this thread's next long sleep end at any moment, by a timeout or for no reason.
void allow_early_wake() noexcept;

// What platform.hpp is built on.
namespace engine {

enum class CellId : std::uint32_t {};
enum class VariableId : std::uint32_t {};

// A point at which another thread may run or a signal arrive. If it has an effect, the thread may die first.
void step(bool has_effect);

// A step that waits for ready(), which may only peek. Returns early on a timeout or a signal, and then
// calls leave() first, before any handler runs.
void sleep_until(
    const std::function<bool()>& ready, detail::Deadline deadline, Where where,
    const std::function<void()>& leave = [] {});

// Waits until an Atomic that this thread has read has changed.
void spin(bool first, Nanos at_most, Where where);

// Tells the search that this thread read, or changed, whatever `history` stands for.
void depend_on(std::uint64_t& history, bool changes) noexcept;

Nanos now() noexcept;

// Has the thread call this as it dies.
void on_death(void (*announce)()) noexcept;

// The operations on atomics take no step themselves.
CellId make_cell(std::uint64_t value);
void destroy(CellId cell);
std::uint64_t peek(CellId cell) noexcept;
std::uint64_t load(CellId cell, std::memory_order order, Where where);
std::uint64_t load_newest(CellId cell, std::memory_order order, Where where);
void store(CellId cell, std::uint64_t value, std::memory_order order, Where where);
void exchange(CellId cell, std::uint64_t value, std::memory_order order, Where where);

VariableId make_variable();
void destroy(VariableId variable);
void read(VariableId variable);
void write(VariableId variable);

void fence(std::memory_order order, Where where);
void light_fence(Where where);
void heavy_fence(Where where);

}  // namespace engine

// State of the kernel or of a check, which threads share with no step and no ordering.
template <class T>
class Ghost {
 public:
  Ghost(T value = {}) : value_(value) {}

  [[nodiscard]] const T& peek() const noexcept { return value_; }
  [[nodiscard]] const T& get() const noexcept {
    engine::depend_on(history_, /*changes=*/false);
    return value_;
  }
  T& edit() noexcept {
    engine::depend_on(history_, /*changes=*/true);
    return value_;
  }

 private:
  T value_;
  mutable std::uint64_t history_ = 0;
};

}  // namespace latchkey::model

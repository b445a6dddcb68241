// Runs a scenario in a child, which is stopped, resumed and signalled at random.
#pragma once

#include <chrono>
#include <functional>
#include <ostream>

namespace latchkey::test {

struct Setting {
  const char* name;
  unsigned cores;
  unsigned threads;
  bool in_region = false;
};
inline std::ostream& operator<<(std::ostream& out, const Setting& setting) { return out << setting.name; }

void run_in_turmoil(const Setting& setting, const std::function<void()>& scenario);

// For the scenario's leading thread: notes that a round is complete, and returns whether there is time for
// more. Signals make sleepers look again, and would hide a lost wakeup, so they cease whenever rounds do.
bool another_round();

// Runs body(0) to body(count - 1), each on a thread of its own, and lead() on this one.
void with_threads(unsigned count, const std::function<void(unsigned)>& body,
                  const std::function<void()>& lead);

unsigned random_below(unsigned limit);
inline std::chrono::microseconds random_timeout() { return std::chrono::microseconds(random_below(200)); }

// Mostly nothing; else a spin, a yield or a sleep.
void dawdle();

}  // namespace latchkey::test

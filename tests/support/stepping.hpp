// Interrupts a call after a chosen instruction, with the processor's single-step trap. A loop over the
// instructions reaches races that are too narrow for chance.
//
//   for_each_step([](Interruption& interruption) {
//     Latch latch;
//     interruption.run([&] { latch.wait(); }, [&] { latch.set(); });
//   });
#pragma once

#include <cstddef>
#include <functional>

namespace latchkey::test {

// True on x86-64, except under a sanitizer, whose own code must not be interrupted.
bool can_step();

class Interruption {
 public:
  explicit Interruption(std::size_t step) : step_(step) {}

  // Runs call(), and handler() as a signal handler after the chosen instruction. The handler runs sooner if
  // the call is about to sleep or has returned.
  void run(const std::function<void()>& call, const std::function<void()>& handler);

  // The same, but the call is held while meanwhile() runs on another thread, where it may do anything.
  void hold(const std::function<void()>& call, const std::function<void()>& meanwhile);

  // Whether the call came as far as the chosen instruction.
  [[nodiscard]] bool reached() const { return reached_; }

 private:
  std::size_t step_;
  bool reached_ = false;
};

// Runs the scenario for each instruction of the call that it interrupts. Where the call loops, as a wait does
// while it spins, only the first rounds count. A trap is slow, so unless this is a long_run(), a call of more
// than 200 instructions gets a sample of them that depends on the seed.
void for_each_step(const std::function<void(Interruption&)>& scenario);

}  // namespace latchkey::test

#define SKIP_WITHOUT_STEPPING() \
  if (!::latchkey::test::can_step()) GTEST_SKIP() << "this build cannot run single steps"

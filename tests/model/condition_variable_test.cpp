#include "platform.hpp"

#include <latchkey/condition_variable.hpp>

#include <gtest/gtest.h>

namespace latchkey::model {
namespace {

TEST(ConditionVariable, StoreThenNotifyIsNeverLost) {
  check(kEverySchedule, [] {
    Process process;
    BasicConditionVariable<Platform> cv;
    Atomic<bool> done;
    run({[&] { cv.wait([&] { return done.load(std::memory_order_acquire); }); },
         [&] {
           done.store(true, std::memory_order_release);
           cv.notify_one();
         }});
  });
}

}  // namespace
}  // namespace latchkey::model

// Each call that the other benchmarks leave out, alone on one thread.
#include <latchkey/latchkey.hpp>
#include <mutex>

#include "measure.hpp"

namespace bench {
namespace {

using latchkey::WaitSet;

struct Objects {
  latchkey::SpinLock lock;
  latchkey::Latch latch;
  latchkey::ConditionVariable cv;
  std::array<latchkey::Watermark, 300> marks;
};
using Region = latchkey::Region<Objects>;

// operation(Objects&, n), in the process's own memory and in a Region.
template <class Operation>
void add_on_objects(const std::string& name, Operation operation) {
  add("op_" + name, "Own memory", [operation](auto& state) {
    repeat(state, 256, [&, objects = std::make_unique<Objects>()](auto n) { operation(*objects, n); });
  });
  add("op_" + name, "Region", [operation](auto& state) {
    repeat(state, 256, [&, region = Region::anonymous()](auto n) { operation(*region, n); });
  });
}

// operation(WaitSet&, Objects&, Source, n) on a set of `count` Watermarks, none of them ready.
template <class Operation>
void add_on_set(const std::string& name, std::size_t count, Operation operation) {
  const auto run = [=](benchmark::State& state, Objects& objects) {
    WaitSet set;
    latchkey::Source last;
    for (std::size_t i = 0; i < count; ++i) last = set.add(objects.marks[i].at_least(1), i);
    repeat(state, 32, [&](std::uint64_t n) { operation(set, objects, last, n); });
  };
  add("op_" + name, "Own memory", [run](auto& state) { run(state, *std::make_unique<Objects>()); });
  add("op_" + name, "Region", [run](auto& state) { run(state, *Region::anonymous()); });
}

void add_set_operations() {
  add_on_set("set_modify", 3, [](WaitSet& set, Objects& objects, auto source, auto n) {
    set.modify(source, objects.marks[0].at_least(n));
  });
  add_on_set("set_add_remove", 3,
             [](WaitSet& set, Objects& objects, auto, auto) { set.remove(set.add(objects.latch, 0)); });
  for (const std::size_t count : {3, 300}) {
    add_on_set("set_poll_" + std::to_string(count), count, [](WaitSet& set, auto&&...) { set.poll(); });
    add_on_set("set_arm_" + std::to_string(count), count, [](WaitSet& set, auto&&...) {
      if (set.arm()) set.poll();
    });
  }
  for (const std::size_t count : {3, 300}) {
    add_on_set("set_change_" + std::to_string(count), count,
               [count](WaitSet& set, Objects& objects, auto last, auto n) {
                 latchkey::Watermark& mark = objects.marks[count - 1];
                 if (set.arm()) mark.advance(n);
                 set.poll();
                 set.modify(last, mark.at_least(n + 1));
               });
  }
}

void add_region_operations() {
  add("op_alive", "Region", [](auto& state) {
    const auto region = Region::anonymous();
    const auto other = Region::open(region.path());
    repeat(state, 4096, [peer = other.creator()](auto) { benchmark::DoNotOptimize(peer.alive()); });
  });
  add("op_region_lock", "Region", [](auto& state) {
    repeat(state, 256, [region = Region::anonymous()](auto) { region.lock(region->lock).unlock(); });
  });
  add("op_region_create", "Region",
      [](auto& state) { repeat(state, 17, [](auto) { std::ignore = Region::anonymous(); }); });
  add("op_region_open", "Region", [](auto& state) {
    repeat(state, 17, [region = Region::anonymous()](auto) { std::ignore = Region::open(region.path()); });
  });
}

[[maybe_unused]] const bool kOperationsRegistered = [] {
  add_on_objects("advance", [](Objects& objects, auto n) { objects.marks[0].advance(n); });
  add_on_objects("latch", [](Objects& objects, auto) {
    objects.latch.set();
    objects.latch.wait();
    objects.latch.reset();
  });
  add_on_objects("wait_any", [](Objects& objects, auto) {
    benchmark::DoNotOptimize(latchkey::wait_any(objects.latch, objects.marks[0].at_least(0)));
  });
  add_on_objects("queue_and_leave", [](Objects& objects, auto) {
    const std::scoped_lock lock(objects.lock);
    objects.cv.wait_for(objects.lock, 0s);
  });
  add("op_label", "Own memory", [](auto& state) {
    repeat(state, 256, [](auto) { const latchkey::WaitLabel label("replay of my commit"); });
  });
  add_set_operations();
  add_region_operations();
  return true;
}();

}  // namespace
}  // namespace bench

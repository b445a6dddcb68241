#pragma once

#include "platform.hpp"

namespace latchkey::model {

// To the algorithms a Region is a table that has Members. Here each thread is a member, and every object
// lies in the Region unless it is named as private. Make it after the Process.
class Region final : detail::Members {
 public:
  explicit Region(TableOptions options = {}) : memory_(options) {
    for (unsigned thread = 0; thread < kThreads; ++thread) {
      memory_.attach(views_[thread]);
      views_[thread].self = kFirstMember + thread;
      views_[thread].members = this;
      // A hold names its object by an offset of limited size.
      views_[thread].base =
          reinterpret_cast<std::uintptr_t>(this) - detail::Holds<Platform>::kFurthestObject / 2;
    }
    instance = this;
    Process::region_of = [](const void* object) {
      return object == nullptr || object == instance->private_ ? nullptr : &instance->table();
    };
    engine::on_death([] {
      dead_threads.edit() |= 1U << this_thread();
      instance->dead_[this_thread()].store(true, std::memory_order_release);
    });
  }

  void keep_private(const void* object) noexcept { private_ = object; }

  Table& table() noexcept { return views_[this_thread()]; }

  bool seems_alive(detail::MemberId member) noexcept override {
    return !dead_.at(member - kFirstMember).load(std::memory_order_acquire);
  }

  bool is_alive(detail::MemberId member) noexcept override {
    engine::step(/*has_effect=*/false);
    return !dead_.at(member - kFirstMember).newest(std::memory_order_acquire);
  }

  void await_death(unsigned thread, Where where = Where::current()) {
    engine::sleep_until([&] { return dead_[thread].peek(); }, detail::kNever, where);
    require(dead_[thread].newest(std::memory_order_acquire));
  }

 private:
  static constexpr detail::MemberId kFirstMember = 2;  // To a SpinLock, 1 is no member's number.

  void require_membership() override {}
  void detect_deaths() noexcept override {
    if (dead_threads.get() == counted_.get()) return;
    counted_.edit() = dead_threads.get();
    table().header->missed_wakes.fetch_add(1, std::memory_order_relaxed);
  }
  std::shared_ptr<const void> keep_mapped() override { return nullptr; }
  std::unique_ptr<detail::WakeFd> borrow_wake_fd() override { return Process::current().borrow_wake_fd(); }
  void signal_wake_fd(std::uint32_t number) noexcept override {
    Platform::signal_fd(static_cast<int>(number));
  }

  static inline Region* instance;
  std::array<Table, kThreads> views_;
  std::array<Atomic<bool>, kThreads> dead_;
  Ghost<unsigned> counted_;
  const void* private_ = nullptr;
  TableMemory memory_;  // Last, since a hold may still have a dead waiter to look at as it is destroyed.
};

}  // namespace latchkey::model

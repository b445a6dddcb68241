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
    }
    instance = this;
    Process::region_of = [](const void* object) {
      return object == nullptr || object == instance->private_ ? nullptr : &instance->table();
    };
    engine::on_death([] { instance->dead_[this_thread()].store(true, std::memory_order_release); });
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
  std::unique_ptr<detail::Doorbell> borrow_doorbell() override {
    return Process::current().borrow_doorbell();
  }
  void ring(std::uint32_t doorbell) noexcept override { Platform::ring(static_cast<int>(doorbell)); }

  static inline Region* instance;
  TableMemory memory_;
  std::array<Table, kThreads> views_;
  std::array<Atomic<bool>, kThreads> dead_;
  const void* private_ = nullptr;
};

}  // namespace latchkey::model

// Process: what the library keeps once for each process. It is made as the first module loads, and is never
// destroyed. Its table takes memory only as waits need slots.
#pragma once

#include <latchkey/detail/queue/bucket.hpp>
#include <latchkey/detail/runtime/eventfd_pool.hpp>
#include <latchkey/detail/runtime/region_registry.hpp>
#include <latchkey/detail/runtime/scope_stack.hpp>
#include <latchkey/detail/wait/spin_history.hpp>

namespace latchkey::detail {

class Process {
 public:
  static constexpr SlotIndex kSlots = 1 << kSlotIndexBits;
  static_assert(kSlots <= SegmentedArray<Slot<Platform>>::kLargest);

  Process() noexcept {
    table.header = &header_;
    table.buckets = buckets_.data();
    table.capacity = table.hold_capacity = kSlots;
    table.tag = static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(this) / 4096 % 2047 + 1) * 2;
    if (!is_turned_off("LATCHKEY_MEMBARRIER")) {
      table.can_fence.store(true, std::memory_order_relaxed);
      Platform::prepare_heavy_fence();
    }
    take_next_id();
  }

  void before_fork() noexcept { fork_unhandled_.store(true, std::memory_order_relaxed); }

  // Each module's handler calls it.
  void after_fork_in_child() noexcept {
    if (fork_unhandled_.exchange(false, std::memory_order_relaxed)) forget_parent(/*close_eventfds=*/true);
  }

  // A fork runs no handler while no module is loaded. The child may have closed the eventfds since.
  void catch_up_on_forks() noexcept {
    if (table.self % (1U << kPidBits) != static_cast<MemberId>(::getpid()))
      forget_parent(/*close_eventfds=*/false);
  }

  Table<Platform> table;
  std::atomic<bool> may_spin{!is_turned_off("LATCHKEY_SPIN")};
  ScopeStack<std::string_view> labels;
  ScopeStack<ParkHooks> park_hooks;
  ThreadKey reader_key;
  EventfdPool eventfds;
  RegionRegistry regions;
  YieldBan yield_ban;

 private:
  static constexpr unsigned kPidBits = 22;

  static bool is_turned_off(const char* variable) noexcept {
    const char* setting = std::getenv(variable);
    return setting != nullptr && std::string_view(setting) == "off";
  }

  // The parent's waiters are not in the child. Its queues find that out from the new member id.
  void forget_parent(bool close_eventfds) noexcept {
    eventfds.forget_all(close_eventfds);
    for (SlotIndex index = 0; index < table.extent(); ++index) {
      Slot<Platform>& slot = table.slot(index);
      if (slot.owner.load(std::memory_order_relaxed) == 0 && slot.state.load(std::memory_order_relaxed) == 0)
        continue;
      std::construct_at(&slot);
      table.notes[index].erase();
    }
    regions.after_fork_in_child();
    take_next_id();
  }

  // The depth of forks tells a process from its ancestors, even if it has the same PID in a new namespace.
  void take_next_id() noexcept {
    const MemberId depth = (table.self >> kPidBits) + 1;
    table.self = (depth << kPidBits | static_cast<MemberId>(::getpid())) % (1U << kMemberIdBits);
  }

  std::atomic<bool> fork_unhandled_{true};
  TableHeader<Platform> header_;
  std::array<Bucket<Platform>, Platform::kBuckets> buckets_;
};

}  // namespace latchkey::detail

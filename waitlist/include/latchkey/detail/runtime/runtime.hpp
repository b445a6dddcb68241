// The real platform's Runtime: how the algorithms find tables and per-thread state.
#pragma once

#include <latchkey/detail/runtime/module_link.hpp>

namespace latchkey::detail {

template <>
struct Runtime<Platform> {
  static Table<Platform>& own_table() noexcept { return this_process().table; }

  // It calls nothing, so a fast path that leaves the Regions to another function needs no stack frame.
  [[gnu::always_inline]] static bool may_be_in_region(const void* object) noexcept {
    const Process* process = latchkey_link_4.get();
    return process == nullptr || process->regions.may_cover(object);
  }

  // Null outside a Region.
  [[gnu::always_inline]] static Table<Platform>* region_of(const void* object) noexcept {
    return this_process().regions.find(object);
  }

  static Table<Platform>& table_of(const void* object) noexcept {
    Table<Platform>* region = region_of(object);
    return region != nullptr ? *region : own_table();
  }

  // For a waker, whose Region a woken thread may be closing. See RegionRegistry::with_pinned().
  static bool with_region_of(const void* object, auto wake) noexcept {
    return this_process().regions.with_pinned(object, wake);
  }

  static std::unique_ptr<WakeFd> borrow_wake_fd() { return this_process().eventfds.borrow(own_table()); }

  // The slot that this thread had last. It is likely to be free, and in this core's cache.
  static SlotIndex& last_slot() noexcept {
    static constinit thread_local SlotIndex last = UINT32_MAX;
    return last;
  }

  static ReaderState<Platform>& reader() noexcept {
    static constinit thread_local ReaderState<Platform> state;
    return state;
  }
  static ThreadKey& reader_key() noexcept { return this_process().reader_key; }

  // Never zero.
  [[gnu::always_inline]] static std::int32_t thread_id() noexcept {
    static constinit thread_local MemberId known_in = 0;
    static constinit thread_local std::int32_t id = 0;
    if (const MemberId self = own_table().self; known_in != self) [[unlikely]] {
      known_in = self;
      id = static_cast<std::int32_t>(::syscall(SYS_gettid));
    }
    return id;
  }

  static std::string_view label() noexcept { return this_process().labels.newest(); }
  static ParkHooks park_hooks() noexcept { return this_process().park_hooks.newest(); }
};

// The machine as AdaptiveSpin sees it.
struct ThisThread {
  static Nanos now(clockid_t clock) noexcept { return read_clock(clock); }
  static void relax(unsigned times) noexcept { detail::relax(times); }
  static void yield() noexcept { ::syscall(SYS_sched_yield); }
  static bool has_normal_priority() noexcept { return Platform::has_normal_priority(); }
  static bool may_spin() noexcept { return this_process().may_spin.load(std::memory_order_relaxed); }
  static YieldBan& yield_ban() noexcept { return this_process().yield_ban; }

  static SpinHistory& history() noexcept {
    static constinit thread_local SpinHistory history;
    return history;
  }
};

}  // namespace latchkey::detail

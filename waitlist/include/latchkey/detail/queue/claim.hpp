// Finding a free slot. A slot is taken by one compare-and-swap on its own owner field. There is no free
// list, so there is nothing that a death could leave half-changed.
#pragma once

#include <latchkey/detail/queue/wait_queue.hpp>

namespace latchkey::detail {

template <class Platform>
bool take_slot(Table<Platform>& table, SlotIndex index, MemberId from) noexcept {
  // A process's own table is too large to fill, so its threads are spared this shared write.
  if (table.shared()) table.header->claims.fetch_add(1, std::memory_order_release);
  return table.slot(index).owner.compare_exchange_strong(from, table.self, std::memory_order_acq_rel,
                                                         std::memory_order_relaxed);
}

template <class Platform>
std::optional<SlotIndex> take_free_slot(Table<Platform>& table, SlotIndex start) noexcept {
  constexpr SlotIndex kFirstExtent = 16;
  const auto capacity = static_cast<SlotIndex>(table.slots.size());
  for (;;) {
    // Growing once half have been found busy keeps searches short, and the extent within four times the need.
    SlotIndex extent = table.extent();
    const SlotIndex tries = extent == capacity ? extent : extent / 2;
    for (SlotIndex tried = 0, index = start; tried < tries; ++tried, ++index) {
      if (index >= extent) index = 0;
      if (table.slot(index).owner.load(std::memory_order_relaxed) != 0 || !take_slot(table, index, 0))
        continue;
      if (tried > 0) table.header->cursor.store(index, std::memory_order_relaxed);
      return index;
    }
    if (extent == capacity) return std::nullopt;
    start = extent;
    const SlotIndex doubled = extent == 0 ? kFirstExtent : 2 * extent;
    table.header->extent.compare_exchange_strong(extent, doubled < capacity ? doubled : capacity,
                                                 std::memory_order_relaxed);
  }
}

// Frees the slots of dead members, and returns whether any slot was theirs or free.
template <class Platform>
bool free_dead_slots(Table<Platform>& table) noexcept {
  bool found = false;
  MemberId living = table.self;  // Neighbours often have one owner, and asking costs a system call.
  for (SlotIndex index = 0; index < table.extent(); ++index) {
    Slot<Platform>& slot = table.slot(index);
    const MemberId owner = slot.owner.load(std::memory_order_acquire);
    if (owner == living) continue;
    if (owner != 0 && table.is_alive(owner)) {
      living = owner;
      continue;
    }
    found = true;
    if (owner == 0 || !take_slot(table, index, owner)) continue;
    const std::uint64_t place = slot.place.fetch_or(kVisiting, std::memory_order_acq_rel);
    if ((place & kQueued) != 0) WaitQueue<Platform>::evict_dead(table, place & ~kPlaceFlags);
    if (!table.notes.empty()) table.notes[index].erase();
    slot.place.store(0, std::memory_order_release);
    slot.owner.store(0, std::memory_order_release);
  }
  return found;
}

// Waiters that come and go can be in each slot just as a search looks at it. But if nobody has claimed one
// meanwhile, all whom it saw were there when it began.
template <class Platform>
bool is_full(Table<Platform>& table) noexcept {
  const std::uint32_t claims = table.header->claims.load(std::memory_order_acquire);
  return !free_dead_slots(table) && table.header->claims.load(std::memory_order_relaxed) == claims;
}

// Takes a slot, `start` if it can.
template <class Platform>
SlotIndex claim_slot(Table<Platform>& table, SlotIndex start) {
  if (table.shared()) table.members->require_membership();
  do {
    if (const auto index = take_free_slot(table, start)) return *index;
  } while (!is_full(table));
  refuse(ENOSPC, table.shared() ? "the region is full: it has no room for another waiter"
                                : "the process has no room for another waiter");
}

}  // namespace latchkey::detail

// Finding a free slot. A slot is taken by one compare-and-swap on its own owner field. There is no free
// list, so there is nothing that a death could leave half-changed.
#pragma once

#include <latchkey/detail/queue/wait_queue.hpp>

namespace latchkey::detail {

template <class Platform>
void release_slot(const Table<Platform>& table, SlotIndex index) noexcept {
  if (table.keeps_notes) table.notes[index].erase();
  table.slot(index).owner.store(0, std::memory_order_release);
}

// An abandoned slot has no owner, but cannot be used until it has been unlinked.
template <class Platform>
bool is_linked(const Slot<Platform>& slot) noexcept {
  return (slot.state.load(std::memory_order_acquire) & kLinked) != 0;
}

template <class Platform>
bool take_slot(const Table<Platform>& table, Slot<Platform>& slot, MemberId from) noexcept {
  // A process's own table is too large to fill, so its threads are spared this shared write.
  if (table.shared()) table.header->claims.fetch_add(1, std::memory_order_release);
  return slot.owner.compare_exchange_strong(from, table.self, std::memory_order_acq_rel,
                                            std::memory_order_relaxed);
}

template <class Platform>
bool try_claim(const Table<Platform>& table, SlotIndex index) noexcept {
  Slot<Platform>& slot = table.slot(index);
  if (slot.owner.load(std::memory_order_relaxed) != 0 || !take_slot(table, slot, 0)) return false;
  if (!is_linked(slot)) return true;
  release_slot(table, index);
  return false;
}

template <class Platform>
std::optional<SlotIndex> claim_free_slot(Table<Platform>& table) {
  constexpr SlotIndex kFirstExtent = 16;
  for (SlotIndex index = table.header->cursor.load(std::memory_order_relaxed);;) {
    // Growing once half have been found busy keeps searches short, and the extent within four times the need.
    SlotIndex extent = table.extent();
    for (SlotIndex tries = extent == table.capacity ? extent : extent / 2; tries > 0; --tries, ++index) {
      if (index >= extent) index = 0;
      if (!try_claim(table, index)) continue;
      table.header->cursor.store(index, std::memory_order_relaxed);
      return index;
    }
    if (extent == table.capacity) return std::nullopt;
    index = extent;
    const SlotIndex larger = std::min(std::max(2 * extent, kFirstExtent), table.capacity);
    table.slot_array.reserve(larger);
    table.notes.reserve(larger);
    table.header->extent.compare_exchange_strong(extent, larger, std::memory_order_release,
                                                 std::memory_order_relaxed);
  }
}

// From worst to best. A slot comes free later if it has been abandoned, and its queue's lock is still held.
enum class Room : std::uint8_t { none, later, now };

// Frees the slots of dead members and those that were abandoned.
template <class Platform>
Room reclaim_slots(const Table<Platform>& table) noexcept {
  Room room = Room::none;
  MemberId living = table.self;  // Neighbours often have one owner, and asking costs a system call.
  for (SlotIndex index = 0; index < table.extent(); ++index) {
    Slot<Platform>& slot = table.slot(index);
    const MemberId owner = slot.owner.load(std::memory_order_acquire);
    if (owner == living) continue;
    if (table.is_alive(owner)) {
      living = owner;
    } else if ((owner != 0 || is_linked(slot)) && take_slot(table, slot, owner)) {
      WaitQueue<Platform>::reclaim(table, index);
      room = std::max(room, is_linked(slot) ? Room::later : Room::now);
      release_slot(table, index);
    } else {
      room = Room::now;
    }
  }
  return room;
}

// Waiters that come and go can be in each slot just as a search looks at it. But if nobody has claimed one
// meanwhile, all whom it saw were there when it began.
template <class Platform>
Room find_room(const Table<Platform>& table) noexcept {
  const std::uint32_t claims = table.header->claims.load(std::memory_order_acquire);
  const Room room = reclaim_slots(table);
  return room == Room::none && table.header->claims.load(std::memory_order_relaxed) != claims ? Room::now
                                                                                              : room;
}

// Takes a slot, `hint` if it can.
template <class Platform>
SlotIndex claim_slot(Table<Platform>& table, SlotIndex hint) {
  if (table.shared()) table.members->require_membership();
  if (hint < table.extent() && try_claim(table, hint)) return hint;
  typename Platform::Backoff backoff;
  for (Deadline limit;;) {
    if (const auto index = claim_free_slot(table)) return *index;
    const Room room = find_room(table);
    if (room == Room::now) continue;
    // A holder that has only lost its core is back soon. One that is stopped must not hang this thread.
    limit = sooner<Platform>(limit, kSecond);
    if (room == Room::none || expired<Platform>(limit)) break;
    backoff.pause();
  }
  refuse(ENOSPC, table.shared() ? "the region is full: it has no room for another waiter"
                                : "the process has no room for another waiter");
}

}  // namespace latchkey::detail

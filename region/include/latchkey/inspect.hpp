// inspect(path) and inspect_members(path): who waits in a Region and who is in it, seen from outside.
//
// They need only to read the file. They do not know the Region's type, do not join, and take no lock, so they
// work as well when the members are stuck, stopped or dead.
#pragma once

#include <latchkey/detail/lock/lock_word.hpp>
#include <latchkey/detail/region/region_folder.hpp>
#include <latchkey/detail/region/region_layout.hpp>
#include <latchkey/spin_lock.hpp>
#include <latchkey/waiters.hpp>

namespace latchkey {

struct MemberInfo {
  PeerId id{};
  pid_t process = 0;  // As its own PID namespace has it.
  bool alive = false;
};

namespace detail {

// Reads a Region's tables, and writes nothing.
class Inspector {
 public:
  // `file` holds no lock.
  Inspector(const RegionMapping& mapping, int file) noexcept : mapping_(mapping), file_(file) {}

  [[nodiscard]] std::vector<MemberInfo> members() const {
    std::vector<MemberInfo> found;
    for (const MemberSlot& slot : mapping_.member_slots()) {
      const PeerId id = slot.occupancy().last();
      if (id != PeerId{} && !slot.has_left()) found.push_back(member(member_of(id)));
    }
    return found;
  }

  [[nodiscard]] std::vector<WaiterInfo> waiters() const {
    Table<Platform> table;
    mapping_.describe(table);
    std::vector<WaiterInfo> found;
    for_each_waiter(
        table, reinterpret_cast<std::uintptr_t>(mapping_.data()),
        [&](MemberId owner, WaiterInfo waiter, bool spins) {
          const MemberInfo waiting = member(owner);
          const bool for_lock = waiter.kind == WaitKind::lock || waiter.kind == WaitKind::shared_lock;
          const MemberInfo holding = member(for_lock ? holder_of(table, waiter.object, spins) : 0);
          waiter.process = waiting.process;
          waiter.alive = waiting.alive;
          waiter.holder = holding.process;
          waiter.holder_alive = holding.alive;
          found.push_back(std::move(waiter));
        });
    return found;
  }

 private:
  // Nobody, if its slot has been taken again.
  [[nodiscard]] MemberInfo member(MemberId number) const noexcept {
    const std::size_t index = member_index(PeerId{number});
    if (number == 0 || index >= mapping_.member_slots().size()) return {};
    const Occupancy<Platform>& occupancy = mapping_.member_slots()[index].occupancy();
    const PeerId id = occupancy.last();
    if (member_of(id) != number) return {};
    return {id, occupancy.pid_of(number), is_member_slot_locked(file_, index) && occupancy.occupant() == id};
  }

  // The offset comes from the file, which may be damaged.
  [[nodiscard]] MemberId holder_of(const Table<Platform>& table, std::uintptr_t offset,
                                   bool of_spin_lock) const noexcept {
    const std::size_t alignment = of_spin_lock ? alignof(SpinLock) : alignof(LockAtomic<Platform>);
    if (offset >= mapping_.offsets().end - mapping_.offsets().data || offset % alignment != 0) return 0;
    const std::byte* lock = mapping_.data() + offset;
    if (of_spin_lock) return LockAccess::holder(*reinterpret_cast<const SpinLock*>(lock));
    const auto word =
        LockWord::from(reinterpret_cast<const LockAtomic<Platform>*>(lock)->load(std::memory_order_relaxed));
    if (word.held && !word.draining) return word.value;
    const Holds<Platform> holds(table, lock);
    for (HoldIndex index = 0; index < holds.extent(); ++index) {
      if (const MemberId reader = holds.claimant(index)) return reader;
    }
    return 0;
  }

  const RegionMapping& mapping_;
  int file_;
};

template <class Rows>
Rows inspect_file(const std::string& path, Rows (Inspector::*read)() const) {
  const OpenFile file = open_region_file(path, O_RDONLY).or_throw(path);
  const RegionHeader header = read_header(file).or_throw(path);
  const RegionMapping mapping = RegionMapping::map(file.fd.get(), header, PROT_READ).or_throw(path);
  return (Inspector(mapping, file.fd.get()).*read)();
}

}  // namespace detail

[[nodiscard]] inline std::vector<WaiterInfo> inspect(const std::filesystem::path& path) {
  return detail::inspect_file(path, &detail::Inspector::waiters);
}

// The living members, and those that ended without closing the Region, until their slots are taken again.
[[nodiscard]] inline std::vector<MemberInfo> inspect_members(const std::filesystem::path& path) {
  return detail::inspect_file(path, &detail::Inspector::members);
}

}  // namespace latchkey

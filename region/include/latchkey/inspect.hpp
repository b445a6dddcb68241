// inspect(path): who waits in a Region, seen from outside.
//
// It needs only to read the file. It does not know the Region's type, is no member, and takes no lock, so it
// works as well when the members are stuck, stopped or dead.
#pragma once

#include <latchkey/detail/region/region_folder.hpp>
#include <latchkey/detail/region/region_layout.hpp>
#include <latchkey/waiters.hpp>

namespace latchkey {
namespace detail {

template <class IsAlive>
std::vector<WaiterInfo> waiters_in(const RegionMapping& mapping, IsAlive is_alive) {
  Table<Platform> table;
  mapping.describe(table);
  std::vector<WaiterInfo> found;
  for_each_waiter(table, reinterpret_cast<std::uintptr_t>(mapping.data()),
                  [&](MemberId owner, WaiterInfo waiter) {
                    const std::size_t number = member_index(PeerId{owner});
                    if (number >= mapping.member_slots().size()) return;
                    const MemberSlot& slot = mapping.member_slots()[number];
                    const PeerId occupant = slot.occupant();
                    waiter.process = slot.occupancy().pid_of(owner);
                    waiter.alive = member_of(occupant) == owner && is_alive(occupant);
                    found.push_back(std::move(waiter));
                  });
  return found;
}

}  // namespace detail

[[nodiscard]] inline std::vector<WaiterInfo> inspect(const std::filesystem::path& path) {
  const detail::OpenFile file = detail::open_region_file(path, O_RDONLY).or_throw(path);
  const detail::RegionHeader header = detail::read_header(file).or_throw(path);
  const auto mapping = detail::RegionMapping::map(file.fd.get(), header, PROT_READ).or_throw(path);
  return detail::waiters_in(mapping, [&](PeerId id) {
    return detail::is_member_slot_locked(file.fd.get(), detail::member_index(id));
  });
}

}  // namespace latchkey

// HoldOwner: the part of a Permit or a Party that owns its hold in a Region.
#pragma once

#include <latchkey/detail/lock/holds.hpp>

namespace latchkey::detail {

template <class Platform>
class HoldOwner {
 public:
  // Outside a Region.
  HoldOwner() = default;
  HoldOwner(const Table<Platform>& region, HoldIndex index) noexcept : index_(index), member_(region.self) {}

  [[nodiscard]] bool in_region() const noexcept { return member_ != 0; }

  // Calls end(Holds, index), unless the hold is not this process's any more: in the child of a fork it is
  // still the parent's. The Region stays open meanwhile, though a thread that has been woken may be closing
  // it.
  void end(const void* object, auto end) const noexcept {
    Runtime<Platform>::with_region_of(object, [&](const Table<Platform>& region) {
      if (region.is_self(member_)) end(Holds<Platform>(region, object), index_);
    });
  }

 private:
  HoldIndex index_ = 0;
  MemberId member_ = 0;
};

}  // namespace latchkey::detail

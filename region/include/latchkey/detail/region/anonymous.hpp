// Creating and removing anonymous Regions, which are ordinary ones with a random name. The last member
// removes its Region. If that member is killed, a later creator does.
#pragma once

#include <latchkey/detail/region/region_file.hpp>

namespace latchkey::detail {

inline const char* const kAnonymousHome = "/dev/shm/";
inline constexpr std::string_view kAnonymousPrefix = "latchkey-anonymous-";

// A Region in use is never taken for deserted: its creator holds the folder's lock until it is a member, and
// a child is a member before it is forked. Returns whether it is gone.
inline bool remove_if_deserted(const std::string& path) {
  RegionFolder folder(path);
  FolderLock lock(folder);
  if (lock.take(kAlready)) return false;
  Result<OpenFile> file = open_region_file(path, O_RDWR);
  const bool deserted = file.error() ? file.error().code() == ENOENT : !has_living_member(file->fd.get());
  return deserted && !folder.remove_all();
}

// A sweep looks at every anonymous Region. The more it finds in use, the more calls skip the next sweep, so
// that a call costs a few looks on average. What one sweep fails to remove, a later one finds again.
inline void sweep_deserted_regions() {
  constexpr long kLooksPerCall = 8;
  static constinit std::atomic<long> calls_to_skip{0};
  if (calls_to_skip.fetch_sub(1, std::memory_order_relaxed) > 0) return;
  long kept = 0;
  static_cast<void>(for_each_name(AT_FDCWD, kAnonymousHome, [&kept](std::string_view name) {
    if (!name.starts_with(kAnonymousPrefix) || !name.ends_with(RegionFolder::kSuffix)) return;
    name.remove_suffix(RegionFolder::kSuffix.size());
    if (!remove_if_deserted(std::string(kAnonymousHome).append(name))) ++kept;
  }));
  calls_to_skip.store(kept / kLooksPerCall, std::memory_order_relaxed);
}

inline Joined create_anonymous(const RegionRequest& request) {
  sweep_deserted_regions();
  Result<std::uint64_t> number = random_bits();
  if (number.error()) return number.error();
  // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): it supposes that a failure may leave errno at 0.
  const std::string path = std::string(kAnonymousHome).append(kAnonymousPrefix) + std::to_string(*number);
  return create_region(path, request, IfExists::refuse);
}

// Call after leaving. Of two members that leave at once, at least one sees that the other has.
inline void remove_if_last(const Membership& membership) noexcept {
  if (membership.self() == PeerId{}) return;
  // A member may fork into a slot that the search has passed, and then leave.
  for (std::optional<std::uint64_t> joins; joins != membership.joins();) {
    joins = membership.joins();
    if (membership.member_table().first_living() != PeerId{}) return;
  }
  static_cast<void>(membership.folder().remove_all());  // If this fails, a sweep finds what is left.
}

}  // namespace latchkey::detail

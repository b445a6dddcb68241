// Creating and removing anonymous Regions, which are ordinary ones with a random name. The last member
// removes its Region. If that member is killed, a later creator does.
#pragma once

#include <latchkey/detail/region/region_file.hpp>

namespace latchkey::detail {

inline const char* const kAnonymousHome = "/dev/shm/";
inline constexpr std::string_view kAnonymousPrefix = "latchkey-anonymous-";

// A Region in use is never taken for deserted: its creator holds the folder's lock until it is a member, and
// a child is a member before it is forked.
inline void remove_if_deserted(const std::string& path) {
  RegionFolder folder(path);
  FolderLock lock(folder);
  if (!lock.try_take()) return;
  const Descriptor file = folder.open_file();
  if (file ? has_living_member(file.get()) : errno != ENOENT) return;
  folder.remove_file();
  folder.remove_folder();
}

inline std::shared_ptr<Membership> create_anonymous(const RegionRequest& request) {
  const Descriptor home = Descriptor::open(AT_FDCWD, kAnonymousHome, O_RDONLY | O_DIRECTORY);
  if (!home) refuse(errno, "cannot open /dev/shm for an anonymous region");
  for (const std::string& entry : list_folder(home.get())) {
    std::string_view name = entry;
    if (!name.starts_with(kAnonymousPrefix) || !name.ends_with(RegionFolder::kSuffix)) continue;
    name.remove_suffix(RegionFolder::kSuffix.size());
    // A failure is ignored, since the next creator will try again.
    attempt([name] { remove_if_deserted(std::string(kAnonymousHome).append(name)); });
  }
  const std::string path =
      std::string(kAnonymousHome).append(kAnonymousPrefix) + std::to_string(random_bits());
  return create_region(path, request, IfExists::refuse);
}

// Call after leaving. Of two members that leave at once, at least one sees that the other has.
inline void remove_if_last(const Membership& membership) noexcept {
  attempt([&] {
    if (membership.self() == PeerId{}) return;
    // A member may fork into a slot that the search has passed, and then leave.
    for (std::optional<std::uint64_t> joins; joins != membership.joins();) {
      joins = membership.joins();
      if (!membership.member_table().list().living.empty()) return;
    }
    membership.folder().remove_file();
    membership.folder().remove_folder();
  });
}

}  // namespace latchkey::detail

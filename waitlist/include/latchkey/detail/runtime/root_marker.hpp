// A RootMarker keeps an address for as long as the process lives, even while no module of the library is
// loaded. It is a page that stands out in /proc/self/maps: anonymous and shared, yet read-only.
//
// Freeing everything at the last unload would not do. Destructors cannot tell dlclose from exit, when other
// threads still wait, and objects that outlive a plugin still name their table.
#pragma once

#include <latchkey/detail/os/supported.hpp>

#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <new>
#include <string_view>

namespace latchkey::detail {

struct RootMarker {
  char name[16];
  void* address;
};

// Does nothing if the system refuses the page. The cost is then a leak at each reload.
inline void leave_root_marker(std::string_view name, void* address) noexcept {
  void* page = ::mmap(nullptr, sizeof(RootMarker), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return;
  auto* marker = new (page) RootMarker{{}, address};
  name.copy(marker->name, sizeof marker->name);
  ::mprotect(page, sizeof(RootMarker), PROT_READ);
}

// Null if there is none, or if /proc cannot be read.
inline void* find_root_marker(std::string_view name) noexcept {
  std::FILE* maps = std::fopen("/proc/self/maps", "re");
  if (maps == nullptr) return nullptr;
  void* address = nullptr;
  char* line = nullptr;
  for (std::size_t room = 0; address == nullptr && ::getline(&line, &room, maps) > 0;) {
    char* start = nullptr;
    char* end = nullptr;
    int matched = 0;
    std::sscanf(line, "%p-%p r--s 00000000 %*s %*s /dev/zero (deleted)%n", reinterpret_cast<void**>(&start),
                reinterpret_cast<void**>(&end), &matched);
    if (matched == 0 || end - start != ::getpagesize()) continue;
    const auto* marker = reinterpret_cast<const RootMarker*>(start);
    if (std::string_view(marker->name, name.size()) == name) address = marker->address;
  }
  std::free(line);
  std::fclose(maps);
  return address;
}

}  // namespace latchkey::detail

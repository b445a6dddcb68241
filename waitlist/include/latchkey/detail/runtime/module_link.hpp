// Lets every executable and shared object of a process agree on one Home.
//
// An inline variable is not enough: hidden visibility, a version script, RTLD_LOCAL or an executable that
// exports nothing each give a module its own copy. So each module has an anchor of its own, and an ELF note
// that tells the others where it is. No linker flag is needed.
#pragma once

#include <latchkey/detail/runtime/root_marker.hpp>
#include <latchkey/detail/util/set_once.hpp>

#include <link.h>

#include <cstring>

// The note's name ends in the version of Process's layout. Modules of different versions do not meet.
asm(R"(
.ifndef latchkey_anchor_2
  .pushsection .bss.latchkey_anchor_2, "awG", %nobits, latchkey_anchor_2, comdat
  .weak latchkey_anchor_2
  .hidden latchkey_anchor_2
  .type latchkey_anchor_2, %object
  .size latchkey_anchor_2, 8
  .balign 8
latchkey_anchor_2:
  .zero 8
  .popsection
  .pushsection .note.latchkey, "a", %note
  .balign 4
  .long 12, 4, 1
  .asciz "latchkey.02"
  .long latchkey_anchor_2 - .
  .popsection
.endif
)");

namespace latchkey::detail {

class Process;

// The modules agree on it as they load. A wait must not search them: that takes a lock of the loader's, which
// may stay locked for ever in the child of a fork.
struct Home {
  SetOnce<Platform, Process*> process;
  std::atomic<bool> was_deserted;  // By every module, for a time.
};

using Anchor = SetOnce<Platform, Home*>;

extern "C" [[gnu::visibility("hidden")]] Anchor latchkey_anchor_2;

inline constexpr std::string_view kAnchorName = "latchkey.02";

// Null if a segment of notes names none.
inline Anchor* anchor_in(char* note, const char* end, std::size_t alignment) noexcept {
  const auto padded = [alignment](std::size_t size) {
    return (size + alignment - 1) / alignment * alignment;
  };
  while (note + sizeof(Elf64_Nhdr) <= end) {
    Elf64_Nhdr header;
    std::memcpy(&header, note, sizeof header);
    char* content = note + padded(sizeof header + header.n_namesz);
    if (header.n_namesz == kAnchorName.size() + 1 &&
        std::string_view(note + sizeof header, kAnchorName.size()) == kAnchorName) {
      std::int32_t distance = 0;
      std::memcpy(&distance, content, sizeof distance);
      return reinterpret_cast<Anchor*>(content + distance);
    }
    note = content + padded(header.n_descsz);
  }
  return nullptr;
}

// Calls visit(anchor, whether it is the executable's), in the order in which the modules were loaded.
template <class Visit>
void for_each_anchor(Visit visit) noexcept {
  const auto visit_module = [](dl_phdr_info* module, std::size_t, void* context) {
    for (int i = 0; i < module->dlpi_phnum; ++i) {
      const Elf64_Phdr& segment = module->dlpi_phdr[i];
      if (segment.p_type != PT_NOTE) continue;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers.
      auto* notes = reinterpret_cast<char*>(module->dlpi_addr + segment.p_vaddr);
      if (Anchor* anchor = anchor_in(notes, notes + segment.p_memsz, segment.p_align == 8 ? 8 : 4)) {
        (*static_cast<Visit*>(context))(*anchor, module->dlpi_name[0] == '\0');
      }
    }
    return 0;
  };
  ::dl_iterate_phdr(visit_module, &visit);
}

// Gives every module the Home that any of them has or had, or else a new one. The first anchor settles a
// race.
[[gnu::cold, gnu::noinline, gnu::visibility("hidden")]] inline Home& agree_on_home() noexcept {
  Home* agreed = nullptr;
  bool may_all_be_unloaded = true;
  for_each_anchor([&](const Anchor& anchor, bool of_executable) {
    if (agreed == nullptr) agreed = anchor.get();
    if (of_executable) may_all_be_unloaded = false;
  });
  if (agreed == nullptr && may_all_be_unloaded) {
    agreed = static_cast<Home*>(find_bookmark(kAnchorName));
    if (agreed != nullptr) agreed->was_deserted.store(true, std::memory_order_relaxed);
  }
  Home* made = nullptr;
  if (agreed == nullptr) {
    // Not from the heap: each module may have an allocator of its own.
    void* page = ::mmap(nullptr, sizeof(Home), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) die("no memory to start in");
    agreed = made = new (page) Home();
  }
  for_each_anchor([&agreed](Anchor& anchor, bool /*of_executable*/) { agreed = anchor.offer(agreed); });
  agreed = latchkey_anchor_2.offer(agreed);  // A linker script may have dropped this module's note.
  if (made == nullptr) return *agreed;
  if (made != agreed) {
    ::munmap(made, sizeof(Home));
  } else if (may_all_be_unloaded) {
    leave_bookmark(kAnchorName, made);
  }
  return *agreed;
}

// Another constructor may need it before this module has started.
[[gnu::visibility("hidden")]] inline Home& find_home() noexcept {
  Home* home = latchkey_anchor_2.get();
  return home != nullptr ? *home : agree_on_home();
}

}  // namespace latchkey::detail

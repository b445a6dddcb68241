// Lets every executable and shared object of a process agree on one pointer.
//
// An inline variable is not enough: hidden visibility, a version script, RTLD_LOCAL or an executable that
// exports nothing each give a module its own copy. So each module has an anchor of its own, and an ELF note
// that tells the others where it is. No linker flag is needed.
#pragma once

#include <latchkey/detail/supported.hpp>

#include <link.h>

#include <atomic>
#include <cstdint>
#include <cstring>

// The note's name ends in the version of Process's layout. Modules of different versions do not meet.
asm(R"(
.ifndef latchkey_anchor_1
  .pushsection .bss.latchkey_anchor_1, "awG", %nobits, latchkey_anchor_1, comdat
  .weak latchkey_anchor_1
  .hidden latchkey_anchor_1
  .type latchkey_anchor_1, %object
  .size latchkey_anchor_1, 8
  .balign 8
latchkey_anchor_1:
  .zero 8
  .popsection
  .pushsection .note.latchkey, "a", %note
  .balign 4
  .long 12, 4, 1
  .asciz "latchkey.01"
  .long latchkey_anchor_1 - .
  .popsection
.endif
)");

namespace latchkey::detail {

class Process;
using Anchor = std::atomic<Process*>;

extern "C" [[gnu::visibility("hidden")]] Anchor latchkey_anchor_1;

// Calls visit(anchor) for each anchor in a segment of notes.
template <class Visit>
void visit_notes(char* note, const char* end, std::size_t alignment, Visit& visit) {
  constexpr char kName[] = "latchkey.01";
  const auto padded = [alignment](std::size_t size) {
    return (size + alignment - 1) / alignment * alignment;
  };
  while (note + sizeof(Elf64_Nhdr) <= end) {
    Elf64_Nhdr header;
    std::memcpy(&header, note, sizeof header);
    char* content = note + padded(sizeof header + header.n_namesz);
    if (header.n_namesz == sizeof kName && std::memcmp(note + sizeof header, kName, sizeof kName) == 0) {
      std::int32_t distance = 0;
      std::memcpy(&distance, content, sizeof distance);
      visit(*reinterpret_cast<Anchor*>(content + distance));
    }
    note = content + padded(header.n_descsz);
  }
}

template <class Visit>
void for_each_anchor(Visit visit) {
  const auto visit_module = [](dl_phdr_info* module, std::size_t, void* context) {
    for (int i = 0; i < module->dlpi_phnum; ++i) {
      const Elf64_Phdr& segment = module->dlpi_phdr[i];
      if (segment.p_type != PT_NOTE) continue;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers.
      auto* notes = reinterpret_cast<char*>(module->dlpi_addr + segment.p_vaddr);
      visit_notes(notes, notes + segment.p_memsz, segment.p_align == 8 ? 8 : 4,
                  *static_cast<Visit*>(context));
    }
    return 0;
  };
  ::dl_iterate_phdr(visit_module, &visit);
}

// Gives every module the pointer that any of them has, or else `candidate`, and returns it.
// Modules are visited in the order of their loading, so the first one's anchor settles a race.
inline Process* agree_on(Process* candidate) {
  Process* agreed = candidate;
  for_each_anchor([&agreed](Anchor& anchor) {
    Process* found = nullptr;
    if (!anchor.compare_exchange_strong(found, agreed, std::memory_order_acq_rel,
                                        std::memory_order_acquire)) {
      agreed = found;
    }
  });
  // A linker script may have dropped this module's note.
  Process* own = nullptr;
  const bool adopted = latchkey_anchor_1.compare_exchange_strong(own, agreed, std::memory_order_acq_rel,
                                                                 std::memory_order_acquire);
  return adopted ? agreed : own;
}

}  // namespace latchkey::detail

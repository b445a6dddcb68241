// The little that we need of <link.h>. That header brings in <elf.h>, whose macros and types clash with those
// of libev and <linux/elf.h>. The layouts are fixed by the 64-bit ELF format and by the loader's ABI.
#pragma once

#include <cstddef>
#include <cstdint>

namespace latchkey::detail {

struct ElfSegment {  // Elf64_Phdr
  static constexpr std::uint32_t kNotes = 4;

  std::uint32_t type, flags;
  std::uint64_t offset, address, physical_address, file_size, memory_size, alignment;
};

struct ElfNote {  // Elf64_Nhdr
  std::uint32_t name_size, content_size, type;
};

struct LoadedModule {  // The beginning of dl_phdr_info.
  std::uintptr_t base;
  const char* name;  // Empty for the executable.
  const ElfSegment* segments;
  std::uint16_t segment_count;
};

// Declared under a name of our own, so that a program may still include <link.h>.
[[gnu::visibility("default")]] int for_each_module(int (*visit)(LoadedModule*, std::size_t, void*),
                                                   void* context) asm("dl_iterate_phdr");

}  // namespace latchkey::detail

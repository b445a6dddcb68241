// Lets every executable and shared object of a process agree on one Process.
//
// An inline variable is not enough: hidden visibility, a version script, RTLD_LOCAL or an executable that
// exports nothing each give a module its own copy. So each module has a ModuleLink of its own, and an ELF
// note that tells the others where it is. No linker flag is needed.
#pragma once

#include <latchkey/detail/os/loader.hpp>
#include <latchkey/detail/runtime/process.hpp>
#include <latchkey/detail/runtime/root_marker.hpp>

#include <cstring>

// The note's name ends in the version of Process's layout. Modules of different versions do not meet.
asm(R"(
.ifndef latchkey_link_4
  .pushsection .bss.latchkey_link_4, "awG", %nobits, latchkey_link_4, comdat
  .weak latchkey_link_4
  .hidden latchkey_link_4
  .type latchkey_link_4, %object
  .size latchkey_link_4, 8
  .balign 8
latchkey_link_4:
  .zero 8
  .popsection
  .pushsection .note.latchkey, "a", %note
  .balign 4
  .long 12, 4, 1
  .asciz "latchkey.04"
  .long latchkey_link_4 - .
  .popsection
.endif
)");

namespace latchkey::detail {

using ModuleLink = SetOnce<Platform, Process*>;

extern "C" [[gnu::visibility("hidden")]] ModuleLink latchkey_link_4;

inline constexpr std::string_view kNoteName = "latchkey.04";

// A change to any of these needs a new version in the note's name and in the link's.
static_assert(sizeof(Slot<Platform>) == 64 && sizeof(WaitNote<Platform>) == 128 &&
              sizeof(WaitQueue<Platform>) == 24 && sizeof(Table<Platform>) == 464 &&
              sizeof(Process) == 45952);

// Null if a segment of notes names none.
inline ModuleLink* link_in(char* note, const char* end, std::size_t alignment) noexcept {
  const auto padded = [alignment](std::size_t size) {
    return (size + alignment - 1) / alignment * alignment;
  };
  while (note + sizeof(ElfNote) <= end) {
    ElfNote header;
    std::memcpy(&header, note, sizeof header);
    char* content = note + padded(sizeof header + header.name_size);
    if (header.name_size == kNoteName.size() + 1 &&
        std::string_view(note + sizeof header, kNoteName.size()) == kNoteName) {
      std::int32_t distance = 0;
      std::memcpy(&distance, content, sizeof distance);
      return reinterpret_cast<ModuleLink*>(content + distance);
    }
    note = content + padded(header.content_size);
  }
  return nullptr;
}

// Calls visit(link, whether it is the executable's), in the order in which the modules were loaded.
template <class Visit>
void for_each_link(Visit visit) noexcept {
  const auto visit_module = [](LoadedModule* module, std::size_t, void* context) {
    for (int i = 0; i < module->segment_count; ++i) {
      const ElfSegment& segment = module->segments[i];
      if (segment.type != ElfSegment::kNotes) continue;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers.
      auto* notes = reinterpret_cast<char*>(module->base + segment.address);
      if (ModuleLink* link = link_in(notes, notes + segment.memory_size, segment.alignment == 8 ? 8 : 4)) {
        (*static_cast<Visit*>(context))(*link, module->name[0] == '\0');
      }
    }
    return 0;
  };
  for_each_module(visit_module, &visit);
}

// Gives every module the Process that any of them has or had, or else a new one. The first link settles a
// race. The modules do this as they load, since the search takes a lock of the loader's, which may stay
// locked for ever in the child of a fork.
[[gnu::cold, gnu::noinline, gnu::visibility("hidden")]] inline Process& link_modules() noexcept {
  Process* agreed = nullptr;
  bool may_all_be_unloaded = true;
  for_each_link([&](const ModuleLink& link, bool of_executable) {
    if (agreed == nullptr) agreed = link.get();
    if (of_executable) may_all_be_unloaded = false;
  });
  if (agreed == nullptr && may_all_be_unloaded) {
    agreed = static_cast<Process*>(find_root_marker(kNoteName));
    if (agreed != nullptr) agreed->catch_up_on_forks();
  }
  Process* made = nullptr;
  if (agreed == nullptr) {
    // Not from the heap: each module may have an allocator of its own.
    void* pages =
        ::mmap(nullptr, sizeof(Process), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) die("no memory to start in");
    agreed = made = new (pages) Process();
  }
  for_each_link([&agreed](ModuleLink& link, bool /*of_executable*/) { agreed = link.offer(agreed); });
  agreed = latchkey_link_4.offer(agreed);  // A linker script may have dropped this module's note.
  if (made == nullptr) return *agreed;
  if (made != agreed) {
    ::munmap(made, sizeof(Process));
  } else if (may_all_be_unloaded) {
    leave_root_marker(kNoteName, made);
  }
  return *agreed;
}

// Another constructor may need it before this module has started.
[[gnu::always_inline, gnu::visibility("hidden")]] inline Process& this_process() noexcept {
  Process* process = latchkey_link_4.get();
  return process != nullptr ? *process : link_modules();
}

// Runs as each module is loaded, so that a waker in a signal handler finds everything ready.
// Each module has its own fork handlers, since they go when it is unloaded.
[[gnu::constructor(101), gnu::visibility("hidden")]] inline void start_module() noexcept {
  static constinit bool started = false;  // Each translation unit may call it.
  if (std::exchange(started, true)) return;
  link_modules();
  const auto before = [] { this_process().before_fork(); };
  const auto in_child = [] { this_process().after_fork_in_child(); };
  if (::pthread_atfork(before, nullptr, in_child) != 0) die("no memory for a fork handler");
}

}  // namespace latchkey::detail

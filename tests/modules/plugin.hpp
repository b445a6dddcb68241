// What a module that uses latchkey offers to a host that need not.
#pragma once

#include <array>
#include <cstddef>

// The library's objects are valid when zeroed, so the host can own them without knowing them.
struct alignas(64) Objects {
  std::array<std::byte, 256> bytes{};
};

enum class Through : int { latch, condition_variable, watermark, wait_set, shared_mutex };

struct Plugin {
  void (*wait)(Objects&, Through);
  void (*wake)(Objects&, Through);
  void (*read_lock)(Objects&);  // wake() ends it.
  std::size_t (*count_waiters)();
  void (*use_region)();
};

extern "C" [[gnu::visibility("default")]] const Plugin* get_plugin();

// The little that ThreadSanitizer has to be told. Data travels by release and acquire, which it follows.
#pragma once

#include <latchkey/detail/os/supported.hpp>

#include <cstddef>

#if defined(__SANITIZE_THREAD__)
#define LATCHKEY_THREAD_SANITIZER
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define LATCHKEY_THREAD_SANITIZER
#endif
#endif

#ifdef LATCHKEY_THREAD_SANITIZER
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" void AnnotateBenignRaceSized(const char* file, int line, const volatile void* memory,
                                        std::size_t size, const char* why);
#endif

namespace latchkey::detail {

// For memory that passes from thread to thread by way of other processes, whose ordering it cannot see.
inline void ordered_by_other_processes([[maybe_unused]] const void* memory,
                                       [[maybe_unused]] std::size_t size) {
#ifdef LATCHKEY_THREAD_SANITIZER
  AnnotateBenignRaceSized(__FILE__, __LINE__, memory, size, "ordered by other processes");
#endif
}

}  // namespace latchkey::detail

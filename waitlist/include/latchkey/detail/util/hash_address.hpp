// Fibonacci hashing, which spreads addresses evenly whatever their stride.
#pragma once

#include <latchkey/detail/os/supported.hpp>

#include <cstdint>

namespace latchkey::detail {

// Returns a number of so many bits, from 1 to 64.
constexpr std::uint64_t hash_address(std::uintptr_t address, int bits) noexcept {
  return address * 0x9E3779B97F4A7C15 >> (64 - bits);
}

inline std::uint64_t hash_address(const void* address, int bits) noexcept {
  return hash_address(reinterpret_cast<std::uintptr_t>(address), bits);
}

}  // namespace latchkey::detail

// The 64-bit FNV-1a hash, for a Region's checksum and its type's fingerprint.
#pragma once

#include <latchkey/detail/os/supported.hpp>

#include <cstdint>
#include <string_view>

namespace latchkey::detail {

class Fnv {
 public:
  constexpr Fnv& add(std::string_view bytes) noexcept {
    for (const char byte : bytes) add_byte(static_cast<std::uint8_t>(byte));
    return *this;
  }

  constexpr Fnv& add(std::uint64_t number) noexcept {
    for (unsigned shift = 0; shift < 64; shift += 8) add_byte(static_cast<std::uint8_t>(number >> shift));
    return *this;
  }

  [[nodiscard]] constexpr std::uint64_t value() const noexcept { return hash_; }

 private:
  constexpr void add_byte(std::uint8_t byte) noexcept { hash_ = (hash_ ^ byte) * 0x100000001B3; }

  std::uint64_t hash_ = 0xCBF29CE484222325;
};

}  // namespace latchkey::detail

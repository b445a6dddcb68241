// Io: what a descriptor is watched for, or is ready for. Test one with `has(event.io, Io::readable)`.
#pragma once

#include <latchkey/detail/os/supported.hpp>

#include <cstdint>

namespace latchkey {

enum class Io : std::uint8_t {
  none = 0,
  readable = 1,
  writable = 2,
  closed = 4,  // The other end has closed or shut down its writing. Data may be left to read.
  error = 8,
};

constexpr Io operator|(Io a, Io b) noexcept {
  return static_cast<Io>(static_cast<unsigned>(a) | static_cast<unsigned>(b));
}
constexpr Io operator&(Io a, Io b) noexcept {
  return static_cast<Io>(static_cast<unsigned>(a) & static_cast<unsigned>(b));
}
constexpr Io& operator|=(Io& a, Io b) noexcept { return a = a | b; }

// Whether `io` holds any of `flags`.
constexpr bool has(Io io, Io flags) noexcept { return (io & flags) != Io::none; }

}  // namespace latchkey

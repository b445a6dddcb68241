// PeerId: a member's name, as plain data.
#pragma once

#include <latchkey/detail/os/supported.hpp>

#include <cstdint>

namespace latchkey {

// Names one membership of one Region, and is never used twice. It is plain data, so it can be stored in the
// Region, in a std::atomic too. PeerId{} names nobody.
enum class PeerId : std::uint64_t {};

}  // namespace latchkey

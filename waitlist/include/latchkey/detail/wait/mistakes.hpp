// Concepts for the deleted overloads that give a common mistake one short error.
#pragma once

#include <latchkey/time.hpp>

#include <concepts>
#include <type_traits>

namespace latchkey::detail {

template <class... Arguments>
concept HasTimePoint = (TimePoint<std::remove_cvref_t<Arguments>> || ...);

template <class... Arguments>
concept HasDuration = (Duration<std::remove_cvref_t<Arguments>> || ...);

// The value of a condition, or a function that returns nothing, where a predicate belongs.
template <class Argument>
concept NoPredicate = std::same_as<std::remove_cvref_t<Argument>, bool> || requires(Argument& function) {
  { function() } -> std::same_as<void>;
};

template <class... Arguments>
concept HasBadPredicate = (NoPredicate<Arguments> || ...);

}  // namespace latchkey::detail

// The model's side of scripts/mutate.
//
//   LATCHKEY_MODEL=sites     prints each ordering operation that a check reaches
//   LATCHKEY_MUTANT="FILE LINE COLUMN OPERATION ORDER"     gives one of them another order
#pragma once

#include <atomic>
#include <source_location>
#include <string_view>

namespace latchkey::model {

// The order with which to run this operation. For a fence, relaxed means none.
std::memory_order order_at(std::source_location where, std::string_view operation, std::memory_order written);

bool is_mutated(std::string_view operation);

// Prints the sites reached since the last call.
void print_sites();

// Whether LATCHKEY_MODEL has this value.
bool mode_is(std::string_view mode);

}  // namespace latchkey::model

#include "mutation.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <iostream>
#include <set>
#include <sstream>
#include <string>
#include <tuple>

namespace latchkey::model {
namespace {

// In the order of std::memory_order.
constexpr std::array<std::string_view, 6> kOrders{"relaxed", "consume", "acquire",
                                                  "release", "acq_rel", "seq_cst"};

struct Mutant {
  std::string file;
  unsigned line = 0;
  unsigned column = 0;
  std::string operation;
  std::memory_order order{};
};

Mutant read_mutant() {
  Mutant mutant;
  const char* text = std::getenv("LATCHKEY_MUTANT");
  if (text == nullptr) return mutant;
  std::string order;
  std::istringstream(text) >> mutant.file >> mutant.line >> mutant.column >> mutant.operation >> order;
  mutant.order = static_cast<std::memory_order>(std::ranges::find(kOrders, order) - kOrders.begin());
  return mutant;
}

const Mutant kMutant = read_mutant();
const bool kRecordsSites = mode_is("sites");
std::set<std::tuple<const char*, unsigned, unsigned, std::string_view, std::memory_order>> sites;

}  // namespace

std::memory_order order_at(std::source_location where, std::string_view operation,
                           std::memory_order written) {
  if (written == std::memory_order_relaxed) return written;
  if (kRecordsSites) sites.emplace(where.file_name(), where.line(), where.column(), operation, written);
  const bool mutated = where.line() == kMutant.line && where.column() == kMutant.column &&
                       operation == kMutant.operation &&
                       std::string_view(where.file_name()).ends_with(kMutant.file);
  return mutated ? kMutant.order : written;
}

bool is_mutated(std::string_view operation) { return operation == kMutant.operation; }

void print_sites() {
  for (const auto& [file, line, column, operation, order] : sites) {
    std::cout << "site " << line << ' ' << column << ' ' << operation << ' '
              << kOrders[static_cast<std::size_t>(order)] << ' ' << file << '\n';
  }
  sites.clear();
}

bool mode_is(std::string_view mode) {
  const char* setting = std::getenv("LATCHKEY_MODEL");
  return setting != nullptr && setting == mode;
}

}  // namespace latchkey::model

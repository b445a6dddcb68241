// Bytes read as a sequence of operations. Each play function runs them on the library and on a plain model,
// and throws where the two differ. The fuzzers and the property tests both call them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>

namespace latchkey::test {

class Script {
 public:
  explicit Script(std::span<const std::uint8_t> bytes) : bytes_(bytes) {}

  [[nodiscard]] bool ended() const { return bytes_.empty(); }

  // Zero once the script has ended.
  unsigned below(std::size_t limit) {
    if (ended()) return 0;
    const unsigned byte = bytes_.front();
    bytes_ = bytes_.subspan(1);
    return static_cast<unsigned>(byte % limit);
  }

  bool flip() { return below(2) != 0; }
  auto& one_of(auto& range) { return range[below(std::size(range))]; }

 private:
  std::span<const std::uint8_t> bytes_;
};

inline void require(bool holds, const char* rule) {
  if (!holds) throw std::runtime_error(rule);
}

void play_proc_list(Script script);
void play_shared_mutex(Script script);
void play_wait_set(Script script);
void play_condition_variable(Script script);
void play_watermark(Script script);
void play_channel(Script script);

}  // namespace latchkey::test

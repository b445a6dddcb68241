// WaitLabel: names what this thread is waiting for, in waiters() and inspect().
//
//   latchkey::WaitLabel label("replay of my commit");
//   replayed.wait(lsn);
//
// Of a thread's labels, the newest counts. They may end in any order, as in coroutines. Notifiers never see
// them.
#pragma once

#include <latchkey/detail/runtime/runtime.hpp>

namespace latchkey {

class WaitLabel {
 public:
  static constexpr std::size_t kLongest = detail::kLongestLabel;

  // Copies the text. More than kLongest bytes are cut, between UTF-8 characters.
  [[nodiscard]] explicit WaitLabel(std::string_view text)
      : scope_(detail::this_process().labels, keep(text)) {}

 private:
  std::string_view keep(std::string_view text) noexcept {
    std::size_t size = text.copy(text_.data(), text_.size());
    while (size > 0 && size < text.size() && (text[size] & 0xC0) == 0x80) --size;
    return {text_.data(), size};
  }

  std::array<char, kLongest> text_;
  detail::ScopeStack<std::string_view>::Scope scope_;
};

}  // namespace latchkey

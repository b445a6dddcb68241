// WaitLabel: names what this thread is waiting for, in waiters() and inspect().
//
//   latchkey::WaitLabel label("replay of my commit");
//   replayed.wait(lsn);
//
// Labels nest, and the innermost counts. Notifiers never see them.
#pragma once

#include <latchkey/detail/runtime/process.hpp>

namespace latchkey {
namespace detail {

// Changes this thread's context for the length of a scope.
class ContextScope {
 public:
  template <class Change>
  explicit ContextScope(Change change) : outer_(Runtime<Platform>::context()) {
    if (outer_ != nullptr) context_ = *outer_;
    change(context_);
    if (const int error = ::pthread_setspecific(key_, &context_)) refuse(error, "pthread_setspecific");
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() { ::pthread_setspecific(key_, outer_); }

 private:
  pthread_key_t key_ = Process::get().context_key();
  const ThreadContext* outer_;
  ThreadContext context_;
};

}  // namespace detail

class WaitLabel {
 public:
  static constexpr std::size_t kLongest = detail::kLongestLabel;

  // Copies the text. More than kLongest bytes are cut, between UTF-8 characters.
  [[nodiscard]] explicit WaitLabel(std::string_view text)
      : scope_([&](detail::ThreadContext& context) { context.label = keep(text); }) {}

 private:
  std::string_view keep(std::string_view text) noexcept {
    std::size_t size = text.copy(text_.data(), text_.size());
    while (size > 0 && size < text.size() && (text[size] & 0xC0) == 0x80) --size;
    return {text_.data(), size};
  }

  std::array<char, kLongest> text_;
  detail::ContextScope scope_;
};

}  // namespace latchkey

// Errors as values. Only a Region's public calls throw, so a failure that the library can get past, in a fork
// handler or in a race with a remover, is harmless without exceptions too.
#pragma once

#include <latchkey/detail/os/errors.hpp>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

namespace latchkey::detail {

// What went wrong with a Region, or nothing. Making one does not allocate.
class [[nodiscard]] Error {
 public:
  Error() = default;
  // The parts are words and numbers that complete the sentence "region 'PATH' ...".
  template <class... Parts>
  Error(int code, std::string_view words, const Parts&... parts) noexcept : code_(code) {
    append(words);
    (append(parts), ...);
  }

  explicit operator bool() const noexcept { return code_ != 0; }
  [[nodiscard]] int code() const noexcept { return code_; }

  [[noreturn, gnu::cold]] void raise(const std::string& path) const {
    // A zero byte in the path would end the whole message.
    refuse(code_, ("region '" + path.substr(0, path.find('\0')) + "' ").append(text_.data(), size_));
  }

 private:
  void append(std::string_view words) noexcept {
    size_ += words.copy(text_.data() + size_, text_.size() - size_);
  }
  void append(std::uint64_t number) noexcept {
    std::array<char, 20> digits{};
    std::to_chars(digits.data(), digits.data() + digits.size(), number);
    append({digits.data(), static_cast<std::size_t>(std::ranges::find(digits, '\0') - digits.begin())});
  }

  int code_ = 0;
  std::size_t size_ = 0;
  std::array<char, 160> text_{};
};

// A value, or the Error that prevented it.
template <class T>
class [[nodiscard]] Result {
 public:
  Result(T value) noexcept : value_(std::move(value)) {}
  Result(const Error& error) noexcept : error_(error) {}

  // False if there is a value.
  const Error& error() const noexcept { return error_; }
  [[nodiscard]] T& operator*() noexcept { return *value_; }
  [[nodiscard]] T* operator->() noexcept { return &*value_; }

  // For the public calls.
  [[nodiscard]] T or_throw(const std::string& path) && {
    if (error_) error_.raise(path);
    return std::move(*value_);
  }

 private:
  std::optional<T> value_;
  Error error_;
};

}  // namespace latchkey::detail

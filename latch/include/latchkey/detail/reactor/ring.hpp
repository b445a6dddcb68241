// RingLink: a node of a circular list that allocates nothing, and which a node can leave by itself.
#pragma once

#include <latchkey/detail/os/supported.hpp>

namespace latchkey::detail {

// A list is a link that stands for no element.
class RingLink {
 public:
  RingLink() = default;
  RingLink(RingLink&& /*unlinked*/) noexcept {}
  RingLink& operator=(RingLink&&) = delete;

  [[nodiscard]] bool is_alone() const noexcept { return next_ == this; }
  [[nodiscard]] RingLink& next() const noexcept { return *next_; }
  [[nodiscard]] RingLink& previous() const noexcept { return *previous_; }

  // `last` is alone, and comes to stand before this link.
  void append(RingLink& last) noexcept {
    last.previous_ = previous_;
    last.next_ = this;
    previous_->next_ = &last;
    previous_ = &last;
  }

  // Moves the elements of another list to the end of this one.
  void append_all(RingLink& list) noexcept {
    if (list.is_alone()) return;
    list.next_->previous_ = previous_;
    list.previous_->next_ = this;
    previous_->next_ = list.next_;
    previous_ = list.previous_;
    list.previous_ = list.next_ = &list;
  }

  void unlink() noexcept {
    previous_->next_ = next_;
    next_->previous_ = previous_;
    previous_ = next_ = this;
  }

 private:
  RingLink* previous_ = this;
  RingLink* next_ = this;
};

}  // namespace latchkey::detail

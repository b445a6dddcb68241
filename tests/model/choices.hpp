#pragma once

#include <cstdint>
#include <random>
#include <unordered_map>
#include <vector>

namespace latchkey::model {

// Walks the tree of a check's choices, one path for each schedule: depth first, and then at random.
class Choices {
 public:
  Choices(long random_schedules, bool only_random) : random_(only_random), random_left_(random_schedules) {}

  unsigned choose(unsigned count) {
    if (count == 1 || known_) return 0;
    if (random_) return static_cast<unsigned>(generator_() % count);
    if (depth_ == path_.size()) path_.push_back({.count = count});
    return path_[depth_++].taken;
  }

  // The same, where anything but 0 is an event such as a preemption or a death. If those were as likely as
  // not, a random schedule would never let a thread get far.
  unsigned choose_rarely(unsigned count) {
    return random_ && generator_() % rarity_ != 0 ? 0 : choose(count);
  }

  [[nodiscard]] bool on_new_ground() const noexcept { return !random_ && !known_ && depth_ == path_.size(); }
  [[nodiscard]] bool known() const noexcept { return known_; }

  // If an earlier schedule was in this state with as many preemptions left, all that can follow has been
  // tried, so the rest of this one does not branch.
  void reach(std::uint64_t state, int preemptions_left) {
    const auto [seen, is_new] = states_.try_emplace(state, preemptions_left);
    known_ = !is_new && seen->second >= preemptions_left;
    if (!known_) seen->second = preemptions_left;
  }

  // Returns false when the search is over.
  bool next_schedule() {
    ++(random_ ? random_done_ : searched_);
    depth_ = 0;
    known_ = false;
    while (!path_.empty() && ++path_.back().taken == path_.back().count) path_.pop_back();
    random_ = path_.empty();
    if (random_) rarity_ = 1U << generator_() % 5;
    return !random_ || random_left_-- > 0;
  }

  [[nodiscard]] bool random() const noexcept { return random_; }
  [[nodiscard]] long searched() const noexcept { return searched_; }
  [[nodiscard]] long random_done() const noexcept { return random_done_; }

 private:
  struct Branch {
    unsigned count;
    unsigned taken = 0;
  };

  std::vector<Branch> path_;
  std::size_t depth_ = 0;
  std::unordered_map<std::uint64_t, int> states_;
  bool known_ = false;

  bool random_;
  std::mt19937 generator_;  // The default seed: every run tries the same schedules.
  unsigned rarity_ = 1;
  long random_left_;

  long searched_ = 0;
  long random_done_ = 0;
};

}  // namespace latchkey::model

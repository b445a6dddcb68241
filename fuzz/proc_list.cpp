#include <latchkey/proc_list.hpp>

#include <algorithm>
#include <array>
#include <deque>

#include "script.hpp"

namespace latchkey::test {
namespace {

class Lists {
 public:
  void step(Script& script) {
    Pair& chosen = script.one_of(lists_);
    ProcList& list = chosen.list;
    Model& model = chosen.model;
    const ProcList::Index index = script.below(links_.size() + 1);  // One past the end, too.
    const bool free =
        index < links_.size() &&
        std::ranges::none_of(
            lists_, [index](const Pair& pair) { return std::ranges::count(pair.model, index) != 0; });
    switch (script.below(6)) {
      case 0:
        if (attempt(free, [&] { list.push_back(links_, index); })) model.push_back(index);
        break;
      case 1:
        if (attempt(free, [&] { list.push_front(links_, index); })) model.push_front(index);
        break;
      case 2:
        attempt(std::erase(model, index) != 0, [&] { list.remove(links_, index); });
        break;
      case 3:
        require(list.pop_front(links_) == at(model, 0), "pop_front gives the first");
        if (!model.empty()) model.pop_front();
        break;
      case 4:
        require(list.pop_back(links_) == at(model, model.size() - 1), "pop_back gives the last");
        if (!model.empty()) model.pop_back();
        break;
      default:
        if (index != 0) break;  // Seldom, so that lists grow.
        list.clear();
        for (const ProcList::Index member : std::exchange(model, {})) links_[member].reset();
    }
    for (const Pair& pair : lists_) compare(pair);
  }

 private:
  using Model = std::deque<ProcList::Index>;
  struct Pair {
    ProcList list;
    Model model;
  };

  static std::optional<ProcList::Index> at(const Model& model, std::size_t position) {
    return position < model.size() ? std::optional(model[position]) : std::nullopt;
  }

  static bool attempt(bool legal, auto operation) {
    try {
      operation();
      require(legal, "misuse is refused");
    } catch (const std::logic_error&) {
      require(!legal, "only misuse is refused");
    }
    return legal;
  }

  void compare(const Pair& pair) const {
    const auto& [list, model] = pair;
    require(list.empty() == model.empty(), "empty() is right");
    require(list.front() == at(model, 0) && list.back() == at(model, model.size() - 1), "the ends are right");
    for (std::size_t i = 0; i < model.size(); ++i) {
      require(list.next(links_, model[i]) == at(model, i + 1), "the order is kept");
    }
    for (ProcList::Index index = 0; index <= links_.size(); ++index) {
      require(list.contains(links_, index) == (std::ranges::count(model, index) != 0), "contains() is right");
    }
  }

  std::array<ProcLink, 10> links_{};
  std::array<Pair, 3> lists_;
};

}  // namespace

void play_proc_list(Script script) {
  for (Lists lists; !script.ended();) lists.step(script);
}

}  // namespace latchkey::test

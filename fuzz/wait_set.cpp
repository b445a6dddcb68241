#include <latchkey/condition_variable.hpp>
#include <latchkey/watermark.hpp>

#include <map>

#include "observer.hpp"
#include "support/pipe.hpp"

namespace latchkey::test {
namespace {

// Things that a script turns on and off. They outlive the sets.
class World {
 public:
  enum Thing : std::uint8_t { latch_a, latch_b, predicate, position, stop, socket_a, socket_b, things };

  static bool is_descriptor(Thing thing) { return thing >= socket_a; }
  int descriptor(Thing thing) { return sockets_[thing - socket_a].reader(); }
  [[nodiscard]] bool is_on(Thing thing) const { return on_[thing]; }

  auto with_source(Thing thing, auto use) {
    if (thing == predicate) return use(cv_.when([this] { return on_[predicate]; }));
    if (thing == position) return use(mark_.at_least(1));
    if (thing == stop) return use(stop_.get_token());
    return use(latches_[thing]);
  }

  void toggle(Thing thing) {
    const bool on = on_[thing] = !on_[thing] || thing == position || thing == stop;
    if (thing <= latch_b) on ? latches_[thing].set() : latches_[thing].reset();
    if (thing == predicate) cv_.notify_one();
    if (thing == position) mark_.advance(1);
    if (thing == stop) stop_.request_stop();
    if (is_descriptor(thing)) on ? sockets_[thing - socket_a].put() : sockets_[thing - socket_a].take();
  }

 private:
  std::array<bool, things> on_{};
  std::array<Latch, 2> latches_;
  ConditionVariable cv_;
  Watermark mark_;
  std::stop_source stop_;
  std::array<Pipe, 2> sockets_{Pipe(Pipe::Kind::sockets), Pipe(Pipe::Kind::sockets)};
};

class Set {
 public:
  explicit Set(World& world) : world_(world) {}

  void step(Script& script) {
    switch (script.below(5)) {
      case 0:
        return add(static_cast<World::Thing>(script.below(World::things)), script);
      case 1:
        return change(script);
      case 2:
        armed_ = set_.arm();
        return require(armed_ || !expected().empty(), "arm() fails only if something is ready");
      default:
        return wait(script);
    }
  }

  void check_handle() {
    if (armed_ && !expected().empty()) require(is_readable(set_, /*patient=*/true), "an armed set is woken");
  }

 private:
  using Reports = std::map<std::uint64_t, Io>;
  struct Member {
    Source source;
    World::Thing thing;
    Io interest;
    bool paused = false;
  };

  static Io any_interest(Script& script) { return static_cast<Io>(script.below(4)); }

  void add(World::Thing thing, Script& script) {
    const std::uint64_t tag = next_tag_++;
    Member member{{}, thing, any_interest(script)};
    if (!World::is_descriptor(thing)) {
      member.source = world_.with_source(thing, [&](auto&& source) { return set_.add(source, tag); });
    } else if (!unless_watched(thing, [&] {
                 member.source = set_.add(world_.descriptor(thing), member.interest, tag);
               })) {
      return;
    }
    members_.emplace(tag, member);
  }

  // A descriptor can be active in a set only once.
  bool unless_watched(World::Thing thing, auto activate) {
    const bool watched =
        World::is_descriptor(thing) && std::ranges::any_of(members_, [thing](const auto& entry) {
          return entry.second.thing == thing && !entry.second.paused;
        });
    try {
      activate();
      require(!watched, "a descriptor that is watched already is refused");
    } catch (const std::system_error&) {
      require(watched, "nothing else is refused");
    }
    return !watched;
  }

  void change(Script& script) {
    if (members_.empty()) return;
    const auto entry = std::next(members_.begin(), script.below(members_.size()));
    const std::uint64_t tag = entry->first;
    Member& member = entry->second;
    const unsigned how = script.below(4);
    if (how == 0 && member.paused) {
      member.paused = !unless_watched(member.thing, [&] { set_.resume(member.source); });
    } else if (how == 1 && World::is_descriptor(member.thing)) {
      member.interest = any_interest(script);
      set_.modify(member.source, member.interest);
    } else if (how == 1) {
      member.thing = static_cast<World::Thing>(script.below(World::socket_a));
      world_.with_source(member.thing, [&](auto&& source) { set_.modify(member.source, source); });
      unhandled_.erase(tag);
    } else if (how == 2) {
      set_.remove(member.source);
      members_.erase(entry);
      unhandled_.erase(tag);
    } else {
      set_.pause(member.source);
      member.paused = true;
      unhandled_.erase(tag);
    }
  }

  void wait(Script& script) {
    unhandled_ = expected();
    armed_ = false;
    const Events events = script.flip()        ? set_.poll()
                          : unhandled_.empty() ? set_.wait_for(std::chrono::microseconds(script.below(100)))
                                               : set_.wait();
    require(events.size() == unhandled_.size(), "a wait reports as many sources as are ready");
    for (const Event& event : events) {
      const auto report = unhandled_.extract(event.tag);
      require(report && report.mapped() == event.io,
              "an event is of a ready source that has not been changed");
      require(event.source == members_.at(event.tag).source, "an event names its source");
      if (script.flip()) change(script);
    }
    require(unhandled_.empty(), "no event is skipped");
  }

  [[nodiscard]] Reports expected() const {
    Reports reports;
    for (const auto& [tag, member] : members_) {
      const bool on = world_.is_on(member.thing);
      const bool is_descriptor = World::is_descriptor(member.thing);
      const Io io =
          is_descriptor ? member.interest & (Io::writable | (on ? Io::readable : Io::none)) : Io::none;
      if (!member.paused && (is_descriptor ? io != Io::none : on)) reports.emplace(tag, io);
    }
    return reports;
  }

  World& world_;
  WaitSet set_;
  std::map<std::uint64_t, Member> members_;  // By tag.
  Reports unhandled_;
  std::uint64_t next_tag_ = 0;
  bool armed_ = false;
};

}  // namespace

void play_wait_set(Script script) {
  World world;
  std::array sets{Set(world), Set(world)};
  while (!script.ended()) {
    if (script.below(4) == 0) {
      world.toggle(static_cast<World::Thing>(script.below(World::things)));
    } else {
      script.one_of(sets).step(script);
    }
    for (Set& set : sets) set.check_handle();
  }
}

}  // namespace latchkey::test

#include <latchkey/channel.hpp>

#include <deque>
#include <list>
#include <vector>

#include "script.hpp"

namespace latchkey::test::channels {
namespace {

// It owns memory, so that a leak or a second destruction shows. Copying a multiple of seven throws.
class Parcel {
 public:
  explicit Parcel(unsigned number) : number_(std::make_unique<unsigned>(number)) {}
  Parcel(const Parcel& other) : Parcel(other.number()) {
    if (number() % 7 == 0) throw std::domain_error("cannot be copied");
  }
  Parcel(Parcel&&) noexcept = default;
  Parcel& operator=(Parcel&&) noexcept = default;

  // Zero once it has been moved from.
  [[nodiscard]] unsigned number() const { return number_ ? *number_ : 0; }

 private:
  std::unique_ptr<unsigned> number_;
};

template <std::size_t kCapacity>
class Queues {
 public:
  void step(Script& script) {
    const unsigned count = script.below(2 * kCapacity + 2);
    switch (script.below(8)) {
      case 0:
      case 1:
        send(script);
        break;
      case 2:
        send_batch(count);
        break;
      case 3:
        receive(script);
        break;
      case 4:
        receive_batch(count);
        break;
      case 5:
        if (waits_.size() < 16) waits_.emplace_back(channel_), serve(waits_.back());
        break;
      case 6:
        if (!waits_.empty()) waits_.erase(std::next(waits_.begin(), script.below(waits_.size())));
        break;
      default:
        if (script.below(16) == 15) channel_.close(), closed_ = true;
    }
    waits_.remove_if([](const Wait& wait) { return wait.complete; });
    check_wakes(script.flip());
    require(channel_.size() == model_.size() && channel_.closed() == closed_, "it knows its size");
    require(channel_.drained() == (closed_ && model_.empty()), "it is drained once it is closed and empty");
    require(channel_.readable().ready() == (closed_ || !model_.empty()),
            "it is readable unless it would wait");
    require(channel_.writable().ready() == (closed_ || room() != 0), "it is writable unless it would wait");
  }

 private:
  using Parcels = latchkey::Channel<Parcel, kCapacity>;

  // A receive that waits without a thread.
  struct Wait {
    explicit Wait(Parcels& channel) : source(detail::ChannelAccess::receiving(channel)) {}
    decltype(detail::ChannelAccess::receiving(std::declval<Parcels&>())) source;
    detail::WaitOp<Platform> op{detail::Waiter<Platform>(source.table())};
    bool complete = false;
  };

  [[nodiscard]] std::size_t room() const { return closed_ ? 0 : kCapacity - model_.size(); }

  void send(Script& script) {
    const unsigned number = ++numbers_;
    const bool copies = script.flip();
    const SendStatus due = closed_ ? SendStatus::closed : room() == 0 ? SendStatus::full : SendStatus::sent;
    Parcel parcel(number);
    try {
      const auto send_as = [&](auto&& value) {
        return script.flip() ? channel_.try_send(std::forward<decltype(value)>(value)) == due
                             : channel_.send_for(std::chrono::seconds(0),
                                                 std::forward<decltype(value)>(value)) == (room() != 0);
      };
      require(copies ? send_as(parcel) : send_as(std::move(parcel)), "a send succeeds if there is room");
    } catch (const std::domain_error&) {
      return require(copies && number % 7 == 0, "only a copy throws");
    }
    // NOLINTNEXTLINE(bugprone-use-after-move)
    require((parcel.number() == 0) == (!copies && due == SendStatus::sent),
            "only a send that succeeds moves");
    if (due == SendStatus::sent) model_.push_back(number);
  }

  void send_batch(unsigned count) {
    std::vector<Parcel> parcels;
    while (parcels.size() < count) parcels.emplace_back(++numbers_);
    const std::size_t due = std::min(parcels.size(), room());
    for (std::size_t i = 0; i < due; ++i) model_.push_back(parcels[i].number());
    const auto rest =
        channel_.try_send_batch(std::move_iterator(parcels.begin()), std::move_iterator(parcels.end()));
    require(rest.base() == parcels.begin() + static_cast<std::ptrdiff_t>(due), "a batch fills the room");
  }

  void check_received(const std::optional<Parcel>& parcel) {
    require(parcel.has_value() != model_.empty(), "a receive succeeds if there is an item");
    if (!parcel) return;
    require(parcel->number() == model_.front(), "items come in order");
    model_.pop_front();
  }

  void receive(Script& script) {
    if (script.flip()) return check_received(channel_.receive_for(std::chrono::seconds(0)));
    const Received<Parcel> received = channel_.try_receive();
    require(received.closed() == (closed_ && model_.empty()), "closed comes after the last item");
    check_received(received);
  }

  void receive_batch(unsigned most) {
    std::vector<Parcel> parcels;
    const std::size_t count = closed_ || !model_.empty()
                                  ? channel_.receive_batch(std::back_inserter(parcels), most)
                                  : channel_.try_receive_batch(std::back_inserter(parcels), most);
    require(count == parcels.size() && count == std::min<std::size_t>(most, model_.size()),
            "a batch takes what is there");
    for (Parcel& parcel : parcels) check_received(std::optional(std::move(parcel)));
  }

  void serve(Wait& wait) {
    const auto look = [&](bool /*woken*/) { return wait.source.try_complete(); };
    wait.complete = wait.op.resume(look) || (wait.op.start(wait.source) && wait.op.resume(look));
    require(wait.complete == (closed_ || !model_.empty()), "a wait ends if a receive would");
    if (wait.complete) check_received(wait.source.result());
  }

  void check_wakes(bool serves_one) {
    const auto is_woken = [](const Wait& wait) { return !wait.op.pending(); };
    const auto woken = static_cast<std::size_t>(std::ranges::count_if(waits_, is_woken));
    require(woken >= std::min(closed_ ? SIZE_MAX : model_.size(), waits_.size()),
            "each item has woken a waiter");
    if (!serves_one || woken == 0) return;
    const auto first = std::ranges::find_if(waits_, is_woken);
    serve(*first);
    if (first->complete) waits_.erase(first);
  }

  Parcels channel_;
  std::deque<unsigned> model_;
  bool closed_ = false;
  unsigned numbers_ = 0;
  std::list<Wait> waits_;
};

template <std::size_t kCapacity>
void play(Script& script) {
  for (Queues<kCapacity> queues; !script.ended();) queues.step(script);
}

}  // namespace
}  // namespace latchkey::test::channels

namespace latchkey::test {

void play_channel(Script script) { script.flip() ? channels::play<1>(script) : channels::play<5>(script); }

}  // namespace latchkey::test

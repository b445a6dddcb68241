// Channel, and the floor beside it.
#include <latchkey/channel.hpp>
#include <latchkey/region.hpp>

#include "passing_workloads.hpp"

namespace bench::passing {

template <class T, std::size_t kCapacity>
class Ours {
 public:
  void send(const T& item) { channel_.send(item); }
  void receive(auto use) {
    std::optional<T> item = channel_.receive();
    use(*item);
  }

 private:
  latchkey::Channel<T, kCapacity> channel_;
};

// A ring that never sleeps, cannot be closed and survives no death. It spins, and then yields.
template <class T, std::size_t kCapacity>
class SpinningRing {
 public:
  void send(const T& item) {
    take_turn(sent_, 0, [&](T& cell) { cell = item; });
  }
  void receive(auto use) {
    T item;
    take_turn(received_, 1, [&](const T& cell) { item = cell; });
    use(item);
  }

 private:
  struct Cell {
    std::atomic<std::uint64_t> turn{0};
    T item;
  };

  void take_turn(std::atomic<std::uint64_t>& next, std::uint64_t side, auto use) {
    for (unsigned tries = 0, pauses = 8;; ++tries) {
      std::uint64_t position = next.load(std::memory_order_relaxed);
      Cell& cell = cells_[position % kCapacity];
      const std::uint64_t turn = position / kCapacity * 2 + side;
      if (cell.turn.load(std::memory_order_acquire) < turn) {
        tries < 32 ? latchkey::detail::relax() : std::this_thread::yield();
      } else if (next.compare_exchange_strong(position, position + 1, std::memory_order_relaxed)) {
        use(cell.item);
        return cell.turn.store(turn + 1, std::memory_order_release);
      } else {
        for (unsigned i = 0; i < pauses; ++i) latchkey::detail::relax();
        pauses = std::min(2 * pauses, 256U);
      }
    }
  }

  alignas(128) std::atomic<std::uint64_t> sent_{0};
  alignas(128) std::atomic<std::uint64_t> received_{0};
  alignas(128) std::array<Cell, kCapacity> cells_{};
};

[[maybe_unused]] const bool kChannelRegistered = [] {
  const auto in_region = []<class Workload>(benchmark::State& state, std::type_identity<Workload>) {
    between_processes(state, *latchkey::Region<Workload>::anonymous());
  };
  add_threads<Ours>("Channel");
  add_processes<Ours>("Channel", in_region);
  add_threads<SpinningRing>("floor");
  add_processes<SpinningRing>("floor", in_region);
  return true;
}();

}  // namespace bench::passing

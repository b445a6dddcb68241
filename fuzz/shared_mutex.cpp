// One thread holds and waits for a few locks at once, through the sources that a coroutine would use.
#include <latchkey/region.hpp>

#include <list>

#include "script.hpp"

namespace latchkey::test {
namespace {

class LockPlay {
 public:
  explicit LockPlay(SharedMutex& lock) : lock_(lock) {}
  LockPlay(const LockPlay&) = delete;
  LockPlay& operator=(const LockPlay&) = delete;
  ~LockPlay() {
    line_.clear();
    while (written_ || reads() != 0) release(/*own=*/tickets_.empty());
  }

  void step(Script& script) {
    const bool is_quiet = line_.empty() && !written_;
    switch (script.below(8)) {
      case 0:
        require(lock_.try_lock() == (is_quiet && reads() == 0), "a write is tried rightly");
        written_ = written_ || (is_quiet && reads() == 0);
        break;
      case 1:
        if (reads() > 20) break;
        require(lock_.try_lock_shared() == is_quiet, "a read is tried rightly");
        own_reads_ += is_quiet ? 1 : 0;
        break;
      case 2:  // Enough to change how readers are kept.
        for (unsigned left = is_quiet ? 1U << script.below(13) : 0; left > 0; --left)
          require(lock_.try_lock_shared(), "a quiet lock can be read"), lock_.unlock_shared();
        break;
      case 3:
        if (line_.size() < 12 && reads() <= 20) line_.emplace_back(lock_, script.flip());
        break;
      case 4:
        if (!line_.empty()) line_.erase(std::next(line_.begin(), script.below(line_.size())));
        break;
      case 5:
        change_mode(is_quiet);
        break;
      default:
        release(script.flip());
    }
    serve();
  }

 private:
  class Wait {
   public:
    Wait(SharedMutex& lock, bool writes) : table_(detail::Runtime<Platform>::table_of(&lock)) {
      if (writes) writer.emplace(detail::LockAccess::locking(lock));
      if (!writes) reader.emplace(detail::LockAccess::reading(lock));
    }

    // It looks only when it is new or has been woken, so a lost wake leaves it waiting.
    [[nodiscard]] bool is_runnable() const { return !op_ || !op_->pending(); }

    bool run() {
      detail::Awaited<Platform>& source = writer ? static_cast<detail::Awaited<Platform>&>(*writer) : *reader;
      do {
        if (!op_) op_.emplace(detail::Waiter<Platform>(table_));
        op_->start(source);
        if (!op_->resume([&](bool) { return source.try_complete(); })) return false;
        op_.reset();
      } while (source.next_stage());
      return true;
    }

    std::optional<decltype(detail::LockAccess::locking(std::declval<SharedMutex&>()))> writer;
    std::optional<decltype(detail::LockAccess::reading(std::declval<SharedMutex&>()))> reader;

   private:
    detail::Table<Platform>& table_;
    std::optional<detail::WaitOp<Platform>> op_;
  };

  [[nodiscard]] std::size_t reads() const { return own_reads_ + tickets_.size(); }

  void release(bool own) {
    if (std::exchange(written_, false)) {
      std::exchange(is_awaited_, false) ? detail::LockAccess::unlock(lock_) : lock_.unlock();
    } else if (own && own_reads_ != 0) {
      --own_reads_, lock_.unlock_shared();
    } else if (!tickets_.empty()) {
      detail::LockAccess::unlock_shared(lock_, tickets_.back()), tickets_.pop_back();
    }
  }

  void change_mode(bool is_quiet) {
    if (is_awaited_) return;
    if (std::exchange(written_, false)) {
      lock_.downgrade(), ++own_reads_;
    } else if (own_reads_ != 0) {
      written_ = lock_.try_upgrade();
      require(written_ == (is_quiet && reads() == 1), "only the last reader upgrades");
      own_reads_ -= written_ ? 1 : 0;
    }
  }

  void serve() {
    for (auto wait = line_.begin();
         wait = std::ranges::find_if(line_, &Wait::is_runnable), wait != line_.end();) {
      if (!wait->run()) continue;
      require(!written_ && (wait->reader || reads() == 0), "a writer is alone");
      require(std::all_of(line_.begin(), wait,
                          [&](const Wait& earlier) { return earlier.reader && wait->reader; }),
              "sleepers are served in order");
      wait->reader ? tickets_.push_back(wait->reader->ticket()) : void(written_ = is_awaited_ = true);
      line_.erase(wait);
    }
    require(line_.empty() || written_ || (line_.front().writer && reads() != 0), "nobody waits in vain");
  }

  SharedMutex& lock_;
  bool written_ = false;
  bool is_awaited_ = false;  // That write hold belongs to no thread.
  std::size_t own_reads_ = 0;
  std::vector<std::uint32_t> tickets_;
  std::list<Wait> line_;
};

}  // namespace

// A SharedMutex's writers stand in line as a Mutex's do, in the same code.
void play_shared_mutex(Script script) {
  using Locks = std::array<SharedMutex, 2>;
  static const auto kRegion = Region<Locks>::anonymous({.waiters = 64, .members = 1, .holds = 64});
  Locks own;
  Locks& locks = script.flip() ? *kRegion : own;
  std::array<LockPlay, 2> plays{LockPlay(locks[0]), LockPlay(locks[1])};
  while (!script.ended()) script.one_of(plays).step(script);
}

}  // namespace latchkey::test

// The peers of Channel, each used as its own documentation shows.
#include <concurrentqueue/blockingconcurrentqueue.h>
#include <oneapi/tbb/concurrent_queue.h>
#include <sys/socket.h>

#include <boost/interprocess/ipc/message_queue.hpp>
#include <condition_variable>
#include <mutex>

#include "passing_workloads.hpp"

namespace bench::passing {

template <class T, std::size_t kCapacity>
class Standard {
 public:
  void send(const T& item) {
    std::unique_lock lock(mutex_);
    not_full_.wait(lock, [this] { return sent_ - received_ < kCapacity; });
    items_[sent_++ % kCapacity] = item;
    lock.unlock();
    not_empty_.notify_one();
  }

  void receive(auto use) {
    std::unique_lock lock(mutex_);
    not_empty_.wait(lock, [this] { return sent_ != received_; });
    T item = items_[received_++ % kCapacity];
    lock.unlock();
    not_full_.notify_one();
    use(item);
  }

 private:
  std::mutex mutex_;
  std::condition_variable not_full_;
  std::condition_variable not_empty_;
  std::size_t sent_ = 0;
  std::size_t received_ = 0;
  std::array<T, kCapacity> items_{};
};

template <class T, std::size_t kCapacity>
class Tbb {
 public:
  Tbb() { queue_.set_capacity(kCapacity); }

  void send(const T& item) { queue_.push(item); }
  void receive(auto use) {
    T item;
    queue_.pop(item);
    use(item);
  }

 private:
  tbb::concurrent_bounded_queue<T> queue_;
};

// It has no bound of its own, so its semaphore supplies one. It keeps only the order of each sender.
template <class T, std::size_t kCapacity>
class Moodycamel {
 public:
  void send(const T& item) {
    room_.wait();
    queue_.enqueue(item);
  }
  void receive(auto use) {
    T item;
    queue_.wait_dequeue(item);
    room_.signal();
    use(item);
  }
  [[nodiscard]] std::size_t size() const { return queue_.size_approx(); }

 private:
  moodycamel::BlockingConcurrentQueue<T> queue_{kCapacity};
  alignas(128) moodycamel::LightweightSemaphore room_{kCapacity};
};

template <class T, std::size_t kCapacity>
class BoostQueue {
 public:
  BoostQueue() { boost::interprocess::message_queue::remove(name_.c_str()); }

  void send(const T& item) { queue_.send(&item, sizeof item, 0); }
  void receive(auto use) {
    T item;
    std::size_t size = 0;
    unsigned priority = 0;
    queue_.receive(&item, sizeof item, size, priority);
    use(item);
  }

 private:
  std::string name_ = "latchkey-bench-" + std::to_string(getpid());
  boost::interprocess::message_queue queue_{boost::interprocess::create_only, name_.c_str(), kCapacity,
                                            sizeof(T)};
};

// One system call for each item. The kernel's default buffer is the bound.
template <class T, bool kIsSocket>
class Descriptors {
 public:
  Descriptors() {
    if ((kIsSocket ? socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends_.data()) : pipe(ends_.data())) != 0)
      std::abort();
  }
  Descriptors(const Descriptors&) = delete;
  Descriptors& operator=(const Descriptors&) = delete;
  ~Descriptors() {
    for (const int end : ends_) close(end);
  }

  void send(const T& item) {
    if (write(ends_[1], &item, sizeof item) != sizeof item) std::abort();
  }
  void receive(auto use) {
    T item;
    if (read(ends_[0], &item, sizeof item) != sizeof item) std::abort();
    use(item);
  }

 private:
  std::array<int, 2> ends_{};
};

template <class T, std::size_t>
using Pipe = Descriptors<T, false>;
template <class T, std::size_t>
using Socket = Descriptors<T, true>;

[[maybe_unused]] const bool kPeersRegistered = [] {
  add_threads<Standard>("std");
  add_threads<Tbb>("oneTBB");
  add_threads<Moodycamel, /*kKeepsOrderOfSenders=*/false>("moodycamel");
  add_processes<BoostQueue>("boost message_queue", kInSharedMemory);
  add_processes<Pipe>("pipe", kInSharedMemory);
  add_processes<Socket>("unix socket", kInSharedMemory);
  return true;
}();

}  // namespace bench::passing

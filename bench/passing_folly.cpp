// folly's bounded queue, built only where folly is installed.
#if __has_include(<folly/MPMCQueue.h>)
#include <folly/MPMCQueue.h>

#include "passing_workloads.hpp"

namespace bench::passing {
namespace {

template <class T, std::size_t kCapacity>
class Folly {
 public:
  void send(const T& item) { queue_.blockingWrite(item); }
  void receive(auto use) {
    T item;
    queue_.blockingRead(item);
    use(item);
  }

 private:
  folly::MPMCQueue<T> queue_{kCapacity};
};

[[maybe_unused]] const bool kFollyRegistered = [] {
  add_threads<Folly>("folly MPMCQueue");
  return true;
}();

}  // namespace
}  // namespace bench::passing
#endif

// Semaphore, Barrier and Countdown beside their peers, in a process and in a Region.
#include <pthread.h>
#include <semaphore.h>
#include <sys/sem.h>

#include <barrier>
#include <latchkey/barrier.hpp>
#include <latchkey/countdown.hpp>
#include <latchkey/region.hpp>
#include <latchkey/semaphore.hpp>
#include <semaphore>

#include "counting_workloads.hpp"

// The second needs the first's macros.
#include <concurrentqueue/concurrentqueue.h>
#include <concurrentqueue/lightweightsemaphore.h>

namespace bench::counting {
namespace {

struct StdSemaphore : std::counting_semaphore<> {
  using LosesWakes = void;
  using counting_semaphore::counting_semaphore;
};

template <bool kShared>
class PosixSemaphore {
 public:
  explicit PosixSemaphore(int count) { sem_init(&semaphore_, kShared, static_cast<unsigned>(count)); }
  void acquire() { sem_wait(&semaphore_); }
  void release() { sem_post(&semaphore_); }

 private:
  sem_t semaphore_{};
};

struct MoodycamelSemaphore : moodycamel::LightweightSemaphore {
  using LightweightSemaphore::LightweightSemaphore;
  void acquire() { wait(); }
  void release() { signal(); }
};

// The one peer whose permits come back at a death.
class SystemVSemaphore {
 public:
  explicit SystemVSemaphore(int count) { semctl(id_, 0, SETVAL, count); }
  SystemVSemaphore(const SystemVSemaphore&) = delete;
  SystemVSemaphore& operator=(const SystemVSemaphore&) = delete;
  ~SystemVSemaphore() { semctl(id_, 0, IPC_RMID); }
  void acquire() const { change(-1); }
  void release() const { change(1); }

 private:
  void change(short by) const {
    sembuf operation{0, by, SEM_UNDO};
    latchkey::detail::checked(semop(id_, &operation, 1), "semop");
  }

  int id_ = semget(IPC_PRIVATE, 1, 0600);
};

struct Holder : latchkey::Semaphore {
  using latchkey::Semaphore::Semaphore;
  void acquire() { held = hold(); }
  static void release() { held.release(); }
  static inline thread_local latchkey::Permit held;
};

struct OurBarrier : latchkey::Barrier {
  using latchkey::Barrier::Barrier;
  void arrive_and_wait() { std::ignore = latchkey::Barrier::arrive_and_wait(); }
};

template <int kSharing>
class PthreadBarrier {
 public:
  explicit PthreadBarrier(int parties) {
    pthread_barrierattr_t attributes;
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, kSharing);
    pthread_barrier_init(&barrier_, &attributes, static_cast<unsigned>(parties));
  }
  void arrive_and_wait() { pthread_barrier_wait(&barrier_); }

 private:
  pthread_barrier_t barrier_{};
};

// The threads of one process take the same paths in a Region as those of several.
template <class Object>
void add_in_region(const std::string& workload, const std::string& name, int count, auto use) {
  add(workload, name, [count, use](auto& state) {
    const auto region = latchkey::Region<int>::anonymous({.extra_bytes = sizeof(Object)});
    Object* object = new (region.extra().data()) Object(count);
    use(state, *object);
    std::destroy_at(object);
  });
}

template <class Semaphore>
void add_region_semaphore(const std::string& workload, const std::string& name) {
  for (const int threads : {1, 8}) {
    add_in_region<Semaphore>(
        workload + std::to_string(threads), name, 4,
        [threads](auto& state, auto& permits) { share_permits(state, permits, threads); });
  }
}

template <class Barrier>
void add_region_barrier(const std::string& name) {
  for (const int threads : {2, 8, 64}) {
    add_in_region<Barrier>("region_phase_" + std::to_string(threads), name, threads,
                           [threads](auto& state, auto& barrier) { pass_phases(state, barrier, threads); });
  }
}

[[maybe_unused]] const bool kCountingRegistered = [] {
  add_semaphore<latchkey::Semaphore>("Semaphore");
  add_semaphore<StdSemaphore>("std");
  add_semaphore<PosixSemaphore<false>>("sem_t");
  add_semaphore<MoodycamelSemaphore>("moodycamel");
  add_barrier<OurBarrier>("Barrier");
  add_barrier<std::barrier<>>("std");
  add_barrier<PthreadBarrier<PTHREAD_PROCESS_PRIVATE>>("pthread");
  add_countdown<latchkey::Countdown>("Countdown");
  add_countdown<std::latch>("std");
  add_region_semaphore<latchkey::Semaphore>("region_permits_", "Ours");
  add_region_semaphore<PosixSemaphore<true>>("region_permits_", "sem_t");
  add_region_semaphore<Holder>("region_hold_", "Ours");
  add_region_semaphore<SystemVSemaphore>("region_hold_", "semop with SEM_UNDO");
  add_region_barrier<OurBarrier>("Ours");
  add_region_barrier<PthreadBarrier<PTHREAD_PROCESS_SHARED>>("pthread");
  return true;
}();

}  // namespace
}  // namespace bench::counting

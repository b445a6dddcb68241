// iceoryx, built only where it is installed. Each run starts a RouDi daemon of its own, and is skipped if
// that cannot start, as when the machine has one already.
#if __has_include(<iceoryx_posh/popo/publisher.hpp>)
#include <fcntl.h>
#include <sys/socket.h>
#include <iceoryx_hoofs/log/logmanager.hpp>
#include <iceoryx_posh/internal/roudi/roudi.hpp>
#include <iceoryx_posh/popo/publisher.hpp>
#include <iceoryx_posh/popo/subscriber.hpp>
#include <iceoryx_posh/popo/wait_set.hpp>
#include <iceoryx_posh/roudi/iceoryx_roudi_components.hpp>
#include <iceoryx_posh/runtime/posh_runtime.hpp>

#include "passing_workloads.hpp"

namespace bench::passing {
namespace {

void silence() {
  iox::log::LogManager::GetLogManager().SetDefaultLogLevel(iox::log::LogLevel::kFatal,
                                                           iox::log::LogLevelOutput::kHideLogLevel);
}

// RouDi in a child process, which ends when its socket does.
class Daemon {
 public:
  Daemon() {
    std::array<int, 2> ends{};
    std::fflush(nullptr);
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0 || (pid_ = fork()) < 0) std::abort();
    close(ends[pid_ == 0 ? 0 : 1]);
    if (pid_ == 0) serve(ends[1]), _exit(0);
    socket_ = ends[0];
  }
  Daemon(const Daemon&) = delete;
  Daemon& operator=(const Daemon&) = delete;
  ~Daemon() {
    close(socket_);
    waitpid(pid_, nullptr, 0);
  }

  [[nodiscard]] bool starts() const {
    char byte = 0;
    return read(socket_, &byte, 1) == 1;
  }

 private:
  static void serve(int socket) {
    silence();
    // It reports its progress whatever the level of its log.
    const int nowhere = open("/dev/null", O_WRONLY);
    for (const int output : {STDOUT_FILENO, STDERR_FILENO}) dup2(nowhere, output);
    iox::mepoo::MePooConfig pools;
    pools.addMemPool({sizeof(Usual), 4 * kUsualCapacity});
    iox::RouDiConfig_t config = iox::RouDiConfig_t().setDefaults();
    config.m_sharedMemorySegments.front().m_mempoolConfig = pools;
    // This takes RouDi's lock before it touches anything else, and ends the process if another has it.
    const auto parts = std::make_unique<iox::roudi::IceOryxRouDiComponents>(config);
    const auto daemon = std::make_unique<iox::roudi::RouDi>(
        parts->rouDiMemoryManager, parts->portManager,
        iox::roudi::RouDi::RoudiStartupParameters(iox::roudi::MonitoringMode::OFF,
                                                  /*killProcessesInDestructor=*/false));
    char byte = 0;
    if (write(socket, &byte, 1) != 1 || read(socket, &byte, 1) != 0) std::abort();
  }

  pid_t pid_ = 0;
  int socket_ = -1;
};

// A publisher always polls while its subscriber's queue is full.
template <class T, std::size_t kCapacity, bool kBlocks>
class Iceoryx {
 public:
  class Sender {
   public:
    explicit Sender(const iox::capro::ServiceDescription& topic)
        : publisher_(topic,
                     {.subscriberTooSlowPolicy = iox::popo::ConsumerTooSlowPolicy::WAIT_FOR_CONSUMER}) {}
    Sender(const Sender&) = delete;
    Sender& operator=(const Sender&) = delete;
    // Leaving would take the last items with it.
    ~Sender() { std::this_thread::sleep_for(20ms); }

    void send(const T& item) {
      if (publisher_.publishCopyOf(item).has_error()) std::abort();
    }

   private:
    iox::popo::Publisher<T> publisher_;
  };

  class Receiver {
   public:
    explicit Receiver(const iox::capro::ServiceDescription& topic)
        : subscriber_(topic, {.queueCapacity = kCapacity,
                              .queueFullPolicy = iox::popo::QueueFullPolicy::BLOCK_PRODUCER}) {
      if (kBlocks && set_.attachState(subscriber_, iox::popo::SubscriberState::HAS_DATA).has_error())
        std::abort();
    }

    void receive(auto use) {
      for (;;) {
        if (auto sample = subscriber_.take(); !sample.has_error()) return use(*sample.value());
        if (kBlocks) set_.wait();
      }
    }

   private:
    iox::popo::Subscriber<T> subscriber_;
    iox::popo::WaitSet<1> set_;
  };

  Sender sender() { return Sender(topic()); }
  Receiver receiver() { return Receiver(topic()); }

 private:
  [[nodiscard]] iox::capro::ServiceDescription topic() const {
    const auto name = [](auto number) { return "latchkey-bench-" + std::to_string(number); };
    silence();
    iox::runtime::PoshRuntime::initRuntime({iox::cxx::TruncateToCapacity, name(getpid())});
    return {
        "latchkey", "bench", {iox::cxx::TruncateToCapacity, name(reinterpret_cast<std::uintptr_t>(this))}};
  }
};

template <class T, std::size_t kCapacity>
using Blocking = Iceoryx<T, kCapacity, true>;
template <class T, std::size_t kCapacity>
using Polling = Iceoryx<T, kCapacity, false>;

[[maybe_unused]] const bool kIceoryxRegistered = [] {
  const auto with_daemon = [](benchmark::State& state, auto workload) {
    const Daemon daemon;
    daemon.starts() ? kInSharedMemory(state, workload)
                    : state.SkipWithError("cannot start a RouDi of its own");
  };
  add_processes<Blocking>("iceoryx", with_daemon);
  add_processes<Polling>("iceoryx polling*", with_daemon);
  return true;
}();

}  // namespace
}  // namespace bench::passing
#endif

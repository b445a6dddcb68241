// One module waits and another wakes. This file is linked into a host that uses latchkey, and one that does
// not.
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>

#include <fstream>
#include <optional>
#include <string>
#include <vector>

#include "plugin.hpp"
#include "support/child.hpp"
#include "support/threads.hpp"

#pragma weak get_plugin

namespace latchkey::test {
namespace {

class Loaded {
 public:
  // "host" is this program.
  explicit Loaded(const std::string& name) {
    if (name == "host") {
      plugin_ = get_plugin();
      return;
    }
    handle_ = ::dlopen((PLUGIN_FOLDER "/" + name + ".so").c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ == nullptr) throw std::runtime_error(::dlerror());
    plugin_ = reinterpret_cast<decltype(&get_plugin)>(::dlsym(handle_, "get_plugin"))();
  }
  Loaded(const Loaded&) = delete;
  Loaded& operator=(const Loaded&) = delete;
  ~Loaded() {
    if (handle_ != nullptr) ::dlclose(handle_);
  }

  const Plugin* operator->() const { return plugin_; }

 private:
  void* handle_ = nullptr;
  const Plugin* plugin_ = nullptr;
};

void expect_wakes(const Loaded& waiter, const Loaded& waker) {
  for (const Through through : {Through::latch, Through::condition_variable, Through::watermark,
                                Through::wait_set, Through::shared_mutex}) {
    Objects objects;
    if (through == Through::shared_mutex) waiter->read_lock(objects);
    const Sleeper sleeper([&] { waiter->wait(objects, through); });
    EXPECT_EQ(waker->count_waiters(), 1U);
    waker->wake(objects, through);
  }
}

// Each test runs in a child, where no module has been loaded or has waited yet.
class Modules : public testing::TestWithParam<std::string> {
 protected:
  static void with_each_other(const std::function<void(const std::string&)>& scenario) {
    for (const std::string& other : names()) {
      if (other == GetParam()) continue;
      EXPECT_TRUE(in_child([&] { scenario(other); })) << "with " << other;
    }
  }

 public:
  static std::vector<std::string> names() {
    std::vector<std::string> all{"hidden", "version_script", "lto"};
    if (&get_plugin != nullptr) all.emplace_back("host");
    return all;
  }
};

INSTANTIATE_TEST_SUITE_P(, Modules, testing::ValuesIn(Modules::names()),
                         [](const auto& name) { return name.param; });

TEST_P(Modules, OneWaitsAndAnotherWakes) {
  with_each_other([](const std::string& other) {
    const Loaded first(GetParam());
    const Loaded second(other);
    expect_wakes(second, first);
    expect_wakes(first, second);
  });
}

TEST_P(Modules, WakerIsLoadedAfterTheWaiterSleeps) {
  with_each_other([](const std::string& other) {
    const Loaded waiter(GetParam());
    Objects objects;
    const Sleeper sleeper([&] { waiter->wait(objects, Through::condition_variable); });
    Loaded { other } -> wake(objects, Through::condition_variable);
  });
}

TEST_P(Modules, FirstToWaitIsUnloadedAndLoadedAgainAndTheProcessForks) {
  with_each_other([](const std::string& other) {
    std::optional<Loaded> first(std::in_place, GetParam());
    const Loaded second(other);
    expect_wakes(*first, second);
    first.reset();
    EXPECT_TRUE(in_child([&] { expect_wakes(second, second); }));
    first.emplace(GetParam());
    EXPECT_TRUE(in_child([&] { expect_wakes(second, *first); }));
  });
}

// What a process can run out of: descriptors, addresses and thread-specific keys.
std::array<std::size_t, 3> resources_in_use() {
  std::size_t mapped = 0;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.ends_with("[heap]") || line.ends_with("[stack]")) continue;
    mapped += std::stoul(line.substr(line.find('-') + 1), nullptr, 16) - std::stoul(line, nullptr, 16);
  }
  pthread_key_t lowest_free{};
  ::pthread_key_create(&lowest_free, nullptr);
  ::pthread_key_delete(lowest_free);
  return {open_descriptors(), mapped, lowest_free};
}

TEST_P(Modules, LoadingAndUnloadingAgainAndAgainLeaksNothing) {
  if (sanitized() || std::getenv("MESON_EXE_WRAPPER") != nullptr) {
    GTEST_SKIP() << "a sanitizer or an emulator has memory of its own";
  }
  with_each_other([](const std::string& other) {
    const auto use_both = [&] {
      const Loaded first(GetParam());
      expect_wakes(first, Loaded(other));
      first->use_region();
    };
    for (int i = 0; i < 3; ++i) use_both();
    const auto before = resources_in_use();
    for (int i = 0; i < 5; ++i) use_both();
    EXPECT_EQ(resources_in_use(), before);
  });
}

TEST_P(Modules, AForkWhileNoneIsLoadedLeavesTheChildItsOwnDescriptors) {
  EXPECT_TRUE(in_child([] {
    const auto use = [] {
      const Loaded module(GetParam());
      expect_wakes(module, module);
    };
    use();
    EXPECT_TRUE(in_child([&] {
      for (int fd = 3; fd < 64; ++fd) ::close(fd);  // As a daemon does.
      use();
    }));
  }));
}

TEST_P(Modules, AThreadStillWaitsAndIsWokenAfterTheModulesDestructorsHaveRunAtExit) {
  EXPECT_TRUE(in_child([] {
    static Objects objects;
    static const auto* module = new Loaded(GetParam());
    static auto* sleeper = new Sleeper([] { (*module)->wait(objects, Through::wait_set); });
    // Streams are flushed last of all.
    const auto wake = [](void*, const char*, std::size_t) -> ssize_t {
      (*module)->wake(objects, Through::wait_set);
      sleeper->join();
      ::_exit(0);
    };
    std::fputc('.', ::fopencookie(nullptr, "w", {nullptr, wake, nullptr, nullptr}));
    std::exit(1);
  }));
}

TEST_P(Modules, TheFirstWaitNeedsNoLockOfTheLoaders) {
  EXPECT_TRUE(in_child([] {
    static const Loaded kModule(GetParam());
    // Had a fork come now, the child would never see the lock released.
    const auto with_the_lock = [](dl_phdr_info*, std::size_t, void*) {
      expect_wakes(kModule, kModule);
      return 1;
    };
    ::dl_iterate_phdr(with_the_lock, nullptr);
  }));
}

}  // namespace
}  // namespace latchkey::test

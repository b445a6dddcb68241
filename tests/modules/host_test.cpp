// One module waits and another wakes. This file is linked into a host that uses latchkey, and one that does
// not.
#include <dlfcn.h>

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
  for (const Through through :
       {Through::latch, Through::condition_variable, Through::watermark, Through::wait_set}) {
    Objects objects;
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

}  // namespace
}  // namespace latchkey::test

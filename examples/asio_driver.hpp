// Runs a WaitSet inside a Boost.Asio loop that has one thread.
#pragma once

#include <latchkey/wait_set.hpp>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>

#include <functional>

// Calls handle(event) on the loop's thread until it returns false. The driver must outlive run().
class AsioDriver {
 public:
  AsioDriver(boost::asio::io_context& loop, latchkey::WaitSet& set,
             std::function<bool(const latchkey::Event&)> handle)
      : set_(set), handle_(std::move(handle)), descriptor_(loop, set.native_handle()) {
    arm();
  }
  AsioDriver(const AsioDriver&) = delete;
  AsioDriver& operator=(const AsioDriver&) = delete;
  ~AsioDriver() { descriptor_.release(); }  // The set owns it.

 private:
  void arm() {
    if (set_.arm()) {
      descriptor_.async_wait(boost::asio::posix::descriptor_base::wait_read,
                             [this](boost::system::error_code error) {
                               if (!error) dispatch();
                             });
    } else {  // Something is ready already, but the loop's other work has its turn first.
      boost::asio::post(descriptor_.get_executor(), [this] { dispatch(); });
    }
  }

  void dispatch() {
    for (const latchkey::Event& event : set_.poll()) {
      if (!handle_(event)) return;
    }
    arm();
  }

  latchkey::WaitSet& set_;
  std::function<bool(const latchkey::Event&)> handle_;
  boost::asio::posix::stream_descriptor descriptor_;
};

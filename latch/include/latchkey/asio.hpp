// Every wait of a Reactor as an asynchronous operation of Boost.Asio or standalone Asio. This header is
// optional, and nothing includes it.
//
//   const bool reached = co_await latchkey::async_wait(replayed.at_least(lsn), asio::use_awaitable);
//   latchkey::async_receive(io, jobs, [](std::exception_ptr error, std::optional<Job> job) { ... });
//
// The arguments are an executor or an io_context, unless the completion token brings its own; then those of
// the Reactor's call; then the token. The signature is void(std::exception_ptr, Result), so a coroutine or a
// future gets the result or the exception. A cancellation slot ends the wait with a system_error of
// operation_aborted, and it has then taken nothing. A ConditionVariable's wait first takes its lock back.
//
// Any number of threads may run the io_context, and any of them may run a predicate, outside any strand.
//
// It uses standalone Asio if that has been included already, if ASIO_STANDALONE is defined, or if there is no
// Boost.
#pragma once

#include <latchkey/detail/reactor/request.hpp>

#include <mutex>

#if defined(ASIO_STANDALONE) || defined(ASIO_VERSION) || !__has_include(<boost/asio.hpp>)
#include <asio/any_io_executor.hpp>
#include <asio/bind_executor.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/post.hpp>
#include <asio/system_error.hpp>
#include <asio/version.hpp>
#if ASIO_VERSION >= 101900
#include <asio/associated_cancellation_slot.hpp>
#define LATCHKEY_ASIO_CANCELS
#endif
#define LATCHKEY_ASIO standalone_asio
namespace latchkey::detail::standalone_asio {
namespace net = ::asio;
using SystemError = ::asio::system_error;
}  // namespace latchkey::detail::standalone_asio
#else
#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/bind_executor.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/version.hpp>
#include <boost/system/system_error.hpp>
#if BOOST_ASIO_VERSION >= 101900
#include <boost/asio/associated_cancellation_slot.hpp>
#define LATCHKEY_ASIO_CANCELS
#endif
#define LATCHKEY_ASIO boost_asio
namespace latchkey::detail::boost_asio {
namespace net = ::boost::asio;
using SystemError = ::boost::system::system_error;
}  // namespace latchkey::detail::boost_asio
#endif

// Each Asio has a namespace of its own here, so one program may use both.
namespace latchkey::detail::LATCHKEY_ASIO {

// Sets what a handler's cancellation slot calls, if there is one.
template <class Function>
void on_cancellation([[maybe_unused]] const auto& handler, [[maybe_unused]] Function function) {
#ifdef LATCHKEY_ASIO_CANCELS
  auto slot = net::get_associated_cancellation_slot(handler);
  if (!slot.is_connected()) return;
  slot.assign([function](net::cancellation_type type) {
    if (type != net::cancellation_type::none) function();
  });
#endif
}

void forget_cancellation([[maybe_unused]] const auto& handler) {
#ifdef LATCHKEY_ASIO_CANCELS
  net::get_associated_cancellation_slot(handler).clear();
#endif
}

// An io_context's WaitLoop. While that has waits, the io_context watches its handle.
class WaitService final : public net::execution_context::service {
 public:
  using key_type = WaitService;
  static inline net::execution_context::id id;

  explicit WaitService(net::execution_context& context) : service(context) {}

  // Calls wait.finish() sooner or later, unless it throws.
  void add(PendingWait<Platform>& wait, const auto& executor) {
    const std::scoped_lock lock(mutex_);
    if (is_shut_down_) return wait.abandon();
    if (!handle_) {
      loop_.interrupt();  // This makes its timer now, while a refusal concerns only one wait.
      handle_.emplace(net::prefer(executor, net::execution::outstanding_work.untracked),
                      loop_.native_handle());
    }
    if (!loop_.add(wait)) return wait.finish();
    OnExit undo([&] { loop_.cancel(wait); });
    watch();
    undo.dismiss();
  }

  // Unless the wait has ended, calls cancelled(). That returns false if the wait must go on, and end by
  // itself.
  void cancel(PendingWait<Platform>& wait, auto cancelled) {
    const std::scoped_lock lock(mutex_);
    if (!wait.is_pending()) return;
    if (!cancelled()) return loop_.look_soon(wait);
    loop_.cancel(wait);
    wait.finish();
    if (loop_.size() == 0) handle_->cancel();  // Or io_context::run() would not return.
  }

 private:
  void shutdown() override {
    is_shut_down_ = true;
    loop_.abandon_all();
    if (handle_) handle_->release();  // The loop owns it.
    handle_.reset();
  }

  void watch() {
    if (is_watching_ || loop_.size() == 0) return;
    if (!loop_.arm()) loop_.interrupt();
    // The system executor runs it on the spot. That of the handle may be one caller's strand.
    handle_->async_wait(
        net::posix::descriptor_base::wait_read,
        net::bind_executor(net::system_executor(), [this](const auto& /*error*/) { poll(); }));
    is_watching_ = true;
  }

  void poll() {
    const std::scoped_lock lock(mutex_);
    is_watching_ = false;
    // The system executor would end the program for an exception.
    if (const std::exception_ptr error = capture([this] { loop_.poll(), watch(); })) loop_.fail_all(error);
  }

  std::mutex mutex_;
  WaitLoop<Platform> loop_;
  std::optional<net::posix::stream_descriptor> handle_;
  bool is_watching_ = false;
  bool is_shut_down_ = false;
};

// A handler must be given a value even with an exception, so one with no default is wrapped in an optional.
template <class Wait>
auto handlers_result(Wait& wait) {
  using Bare = decltype(unwrapped_result</*kMayBeEmpty=*/false>(wait));
  return unwrapped_result < Wait::kMayGiveUp || !std::is_default_constructible_v < Bare >> (wait);
}

template <class Request>
using ResultOf = decltype(handlers_result(std::declval<RequestedWait<Platform, Request>&>()));

template <class Result>
struct SignatureWith {
  using Type = void(std::exception_ptr, Result);
  using Arguments = std::tuple<std::exception_ptr, Result>;
};

template <>
struct SignatureWith<void> {
  using Type = void(std::exception_ptr);
  using Arguments = std::tuple<std::exception_ptr>;
};

// Stands for the executor that the completion token brings.
struct HandlersExecutor {};

template <class Handler>
auto executor_of(const Handler& handler, HandlersExecutor /*none_given*/) {
  using Brought = net::associated_executor_t<Handler>;
  static_assert(
      !std::same_as<Brought, net::system_executor> && std::is_convertible_v<Brought, net::any_io_executor>,
      "latchkey: this completion token has no executor. Pass the io_context as the first argument");
  return net::get_associated_executor(handler);
}

template <class Handler, class Executor>
Executor executor_of(const Handler& /*handler*/, const Executor& given) {
  return given;
}

// A handler's own io_context has work for as long as it watches the loop. Any other must be told.
template <class Handler>
HandlersExecutor keep_executor(const Handler& /*handler*/, HandlersExecutor none_given) {
  return none_given;
}

template <class Handler, class Executor>
auto keep_executor(const Handler& handler, const Executor& given) {
  return net::prefer(net::get_associated_executor(handler, given), net::execution::outstanding_work.tracked);
}

template <class Request, class Handler, class Given>
class HandlerWait final : public RequestedWait<Platform, Request> {
 public:
  HandlerWait(Request&& request, Handler&& handler, const Given& given)
      : RequestedWait<Platform, Request>(std::move(request)),
        executor_(keep_executor(handler, given)),
        handler_(std::move(handler)) {}

  static void start(Request&& request, Handler&& handler, const Given& given) {
    Allocator allocator(net::get_associated_allocator(handler));
    HandlerWait* memory = Traits::allocate(allocator, 1);
    OnExit undo([&] { Traits::deallocate(allocator, memory, 1); });
    Owner wait(std::construct_at(memory, std::move(request), std::move(handler), given), Delete{allocator});
    undo.dismiss();

    bool complete = false;
    wait->error_ = capture([&] { complete = wait->look_at_once(); });
    if (complete || wait->error_) return wait.release()->finish();
    const auto io = executor_of(wait->handler_, given);
    auto& service = net::use_service<WaitService>(net::query(io, net::execution::context));
    on_cancellation(wait->handler_, [&service, memory] {
      service.cancel(*memory, [memory] { return memory->note_cancellation(); });
    });
    // Once the service has it, another thread may finish and destroy it.
    wait.release();
    if (std::exception_ptr error = capture([&] { service.add(*memory, io); })) {
      memory->error_ = std::move(error);
      memory->finish();
    }
  }

 private:
  using Result = ResultOf<Request>;
  using Arguments = typename SignatureWith<Result>::Arguments;
  using Allocator = typename std::allocator_traits<
      net::associated_allocator_t<Handler>>::template rebind_alloc<HandlerWait>;
  using Traits = std::allocator_traits<Allocator>;

  struct Delete {
    void operator()(HandlerWait* wait) noexcept {
      std::destroy_at(wait);
      Traits::deallocate(allocator, wait, 1);
    }
    [[no_unique_address]] Allocator allocator;
  };
  using Owner = std::unique_ptr<HandlerWait, Delete>;

  using Executor = decltype(keep_executor(std::declval<Handler>(), std::declval<Given>()));

  Owner own() noexcept { return Owner(this, Delete{Allocator(net::get_associated_allocator(handler_))}); }

  // Returns whether it can end at once.
  bool note_cancellation() {
    this->error_ = std::make_exception_ptr(SystemError(net::error::operation_aborted));
    if constexpr (HandlerWait::kHoldsLock) this->operation().cancel_once_locked();
    return !HandlerWait::kHoldsLock;
  }

  Arguments take_arguments() {
    std::optional<Arguments> arguments;
    const std::exception_ptr error = capture([&] {
      if constexpr (std::is_void_v<Result>) {
        handlers_result(*this);
        arguments.emplace();
      } else {
        arguments.emplace(nullptr, handlers_result(*this));
      }
    });
    if (error) std::get<0>(arguments.emplace()) = error;
    return *std::move(arguments);
  }

  // The arguments own what the wait took, even if the io_context is destroyed before it calls the handler.
  // The wait lives on until then, since its cancellation slot may be used only on the handler's executor.
  void finish() noexcept override {
    const auto executor = executor_of(handler_, executor_);
    net::post(executor, [wait = own(), arguments = take_arguments()]() mutable {
      forget_cancellation(wait->handler_);
      Handler handler(std::move(wait->handler_));
      wait.reset();
      std::apply(std::move(handler), std::move(arguments));
    });
  }

  void abandon() noexcept override { own()->discard(); }

  [[no_unique_address]] Executor executor_;
  Handler handler_;
};

template <class Executor>
struct Initiation {
  template <class Handler, class Request>
  void operator()(Handler&& handler, Request request) const {
    using Own = std::decay_t<Handler>;
    HandlerWait<Request, Own, Executor>::start(std::move(request), Own(std::forward<Handler>(handler)),
                                               executor);
  }

  [[no_unique_address]] Executor executor;
};

template <class Make, Timing kTiming = Timing::none>
class AsyncCall {
 public:
  template <class First, class... Rest>
    requires(sizeof...(Rest) > 0)
  auto operator()(First&& first, Rest&&... rest) const {
    if constexpr (std::derived_from<std::remove_cvref_t<First>, net::execution_context>) {
      return initiate(first.get_executor(), std::forward<Rest>(rest)...);
    } else if constexpr (net::execution::is_executor<std::remove_cvref_t<First>>::value) {
      return initiate(first, std::forward<Rest>(rest)...);
    } else {
      return initiate(HandlersExecutor{}, std::forward<First>(first), std::forward<Rest>(rest)...);
    }
  }

 private:
  template <class Executor, class... Arguments>
  static auto initiate(Executor executor, Arguments&&... arguments) {
    constexpr std::size_t kLast = sizeof...(Arguments) - 1;
    using Token = std::tuple_element_t<kLast, std::tuple<Arguments...>>;
    auto all = std::forward_as_tuple(std::forward<Arguments>(arguments)...);
    auto request = [&all]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
      return make_request<Platform, Make, kTiming>(
          std::forward<std::tuple_element_t<kIndex, decltype(all)>>(std::get<kIndex>(all))...);
    }(std::make_index_sequence<kLast>());
    using Signature = typename SignatureWith<ResultOf<decltype(request)>>::Type;
    return net::async_initiate<Token, Signature>(Initiation<Executor>{std::move(executor)},
                                                 std::get<kLast>(all), std::move(request));
  }
};

// An operation may start after its arguments have gone, so this one owns its value.
struct ForSendOfOwn {
  template <class T>
  struct Keeper : OwnResult {
    std::unique_ptr<T> value;
  };

  template <class T, std::size_t kCapacity, std::convertible_to<T> Value>
  auto operator()(Channel<T, kCapacity>& channel, Value&& value) const {
    auto own = std::make_unique<T>(std::forward<Value>(value));
    auto source = ChannelAccess::sending(channel, std::move(*own));
    return Operation(std::move(source), Keeper<T>{{}, std::move(own)});
  }
};

// reactor.hpp says what each takes and gives.
namespace calls {

inline constexpr AsyncCall<ForSource<Platform>> async_wait;
inline constexpr AsyncCall<ForSource<Platform>, Timing::duration> async_wait_for;
inline constexpr AsyncCall<ForSource<Platform>, Timing::time_point> async_wait_until;

inline constexpr AsyncCall<ForAny<Platform>> async_wait_any;
inline constexpr AsyncCall<ForAny<Platform>, Timing::duration> async_wait_any_for;
inline constexpr AsyncCall<ForAny<Platform>, Timing::time_point> async_wait_any_until;

inline constexpr AsyncCall<ForLock<Platform>> async_lock;
inline constexpr AsyncCall<ForLock<Platform>, Timing::duration> async_try_lock_for;
inline constexpr AsyncCall<ForLock<Platform>, Timing::time_point> async_try_lock_until;

inline constexpr AsyncCall<ForSharedLock> async_lock_shared;
inline constexpr AsyncCall<ForSharedLock, Timing::duration> async_try_lock_shared_for;
inline constexpr AsyncCall<ForSharedLock, Timing::time_point> async_try_lock_shared_until;

inline constexpr AsyncCall<ForHold> async_hold;
inline constexpr AsyncCall<ForHold, Timing::duration> async_try_hold_for;
inline constexpr AsyncCall<ForHold, Timing::time_point> async_try_hold_until;

inline constexpr AsyncCall<ForAcquire> async_acquire;
inline constexpr AsyncCall<ForAcquire, Timing::duration> async_try_acquire_for;
inline constexpr AsyncCall<ForAcquire, Timing::time_point> async_try_acquire_until;

inline constexpr AsyncCall<ForBarrier> async_arrive_and_wait;
inline constexpr AsyncCall<ForBarrier, Timing::duration> async_arrive_and_wait_for;
inline constexpr AsyncCall<ForBarrier, Timing::time_point> async_arrive_and_wait_until;

inline constexpr AsyncCall<ForReceive> async_receive;
inline constexpr AsyncCall<ForReceive, Timing::duration> async_receive_for;
inline constexpr AsyncCall<ForReceive, Timing::time_point> async_receive_until;

inline constexpr AsyncCall<ForSendOfOwn> async_send;
inline constexpr AsyncCall<ForSendOfOwn, Timing::duration> async_send_for;
inline constexpr AsyncCall<ForSendOfOwn, Timing::time_point> async_send_until;

}  // namespace calls
}  // namespace latchkey::detail::LATCHKEY_ASIO

namespace latchkey {
using namespace detail::LATCHKEY_ASIO::calls;
}

#undef LATCHKEY_ASIO
#undef LATCHKEY_ASIO_CANCELS

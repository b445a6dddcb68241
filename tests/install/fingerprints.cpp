// Which types have the same fingerprint. It prints those of many, to be compared between compilers.
#include <latchkey/channel.hpp>
#include <latchkey/latchkey.hpp>

#include <bitset>
#include <cinttypes>
#include <cstdio>

#pragma GCC diagnostic ignored "-Wpedantic"  // Anonymous structs, flexible arrays and __int128.

using latchkey::detail::reflect::fingerprint;

template <class A, class B>
constexpr bool kSame = fingerprint<A>() == fingerprint<B>();

// clang-format off
struct Order { long price = 100, quantity = 3; };
struct Renamed { long price, quantity; };
struct Swapped { long quantity, price; };
struct Unsigned { unsigned long price; long quantity; };
struct Floating { double price; long quantity; };
struct Narrower { int price; long quantity; };
static_assert(kSame<Order, Renamed> && kSame<long, long long> && kSame<const volatile int, int>);
static_assert(!kSame<Order, Swapped> && !kSame<Order, Unsigned> && !kSame<Order, Floating>);
static_assert(!kSame<Order, Narrower> && !kSame<bool, unsigned char>);

// A change is seen at any depth, and beside any kind of member.
template <class T> struct Book {
  latchkey::Watermark done; latchkey::Latch stop; latchkey::ConditionVariable changed; latchkey::SpinLock lock;
  std::atomic<long> count; std::optional<int> limit; std::pair<int, int> range; std::bitset<70> bits;
  std::chrono::seconds age; std::atomic_flag flag; union { int code; float ratio; } named; std::byte byte;
  struct { std::array<T, 3> rows[2][4096]; } nested;
};
static_assert(kSame<Book<Order>, Book<Renamed>> && !kSame<Book<Order>, Book<Swapped>>);
static_assert(!kSame<std::atomic<Order>, std::atomic<Swapped>> && !kSame<std::atomic<long>, std::atomic<double>>);
static_assert(kSame<int[6], std::array<int, 6>> && !kSame<int[2][3], int[3][2]>);
template <class T, std::size_t kCapacity = 4> struct Desk { latchkey::Channel<T, kCapacity> orders; int open; };
static_assert(kSame<Desk<Order>, Desk<Renamed>> && !kSame<Desk<Order>, Desk<Swapped>>);
static_assert(!kSame<Desk<char, 1>, Desk<char, 2>> && !kSame<latchkey::Channel<int, 6>, int[6]>);

#define EIGHT(p) p##0, p##1, p##2, p##3, p##4, p##5, p##6, p##7
template <class T> struct Widest { int EIGHT(a), EIGHT(b), EIGHT(c), EIGHT(d), EIGHT(e), EIGHT(f), EIGHT(g), h0, h1, h2, h3, h4, h5, h6; T last; };
template <class T> struct [[gnu::packed]] Packed { char tag; T value; T pair[2]; };
template <class T> struct Huge { latchkey::Latch latches[1 << 20]; T bytes[1L << 30]; };
template <class T> struct EndsInOptional { T value; std::optional<int> limit; };
template <class T> struct HoldsAnonymous { struct Inner { union { int a; float b; }; } inner; T value; };
template <template <class> class S> constexpr bool kLooksInto = !kSame<S<int>, S<float>>;
static_assert(kLooksInto<Widest> && kLooksInto<Packed> && kLooksInto<Huge> && kLooksInto<EndsInOptional> && kLooksInto<HoldsAnonymous>);

// Other types count by size and unqualified name.
namespace one { template <class T> class Box { [[maybe_unused]] T value_; }; enum class Colour {}; }
namespace two { template <class T> class Box { [[maybe_unused]] T value_; }; enum class Shape {}; }
static_assert(kSame<one::Box<int>, two::Box<float>> && !kSame<one::Box<int>, one::Box<long>>);
static_assert(!kSame<one::Colour, two::Shape> && !kSame<latchkey::Latch, latchkey::SpinLock>);

// So do the aggregates that cannot be listed.
struct Count { explicit Count(int start) : value(start) {} int value; };
// NOLINTNEXTLINE(bugprone-forwarding-reference-overload): that is what makes it hard to list.
struct Greedy { template <class T> Greedy(T&& /*anything*/) {} };
struct Explicit { explicit Explicit() = default; };
struct Empty {};
template <class T> struct Derived : Order { T value; };
template <class T> struct OnEmpty : Empty { T value; };
template <class T> struct BitField { T value; int bits : 3; };
template <class T> struct AnonymousUnion { T value; union { int a; float b; }; };
template <class T> struct AnonymousStruct { struct { int a, b; }; T value; };
template <class T> struct NeedsArgument { T value; Count count{4}; int after; };
template <class T> struct NeedArguments { T value; Count counts[2]{Count(1), Count(2)}; };
template <class T> struct TakesAnything { T value; Greedy greedy{1}; };
template <class T> struct NeedsName { T value; Explicit tag; };
template <class T> struct TooWide { int EIGHT(a), EIGHT(b), EIGHT(c), EIGHT(d), EIGHT(e), EIGHT(f), EIGHT(g), EIGHT(h); T last; };
template <class T> struct Flexible { T size; char text[]; };
static_assert(latchkey::detail::reflect::version_of<Flexible<int>>() == 0);
template <class T> struct TupleLike { T value; };
template <class T> struct std::tuple_size<TupleLike<T>> : std::integral_constant<std::size_t, 2> {};
namespace { struct Internal { long price, quantity; }; }
// clang-format on

template <class... T>
void print() {
  (std::printf("%016" PRIx64 "\n", fingerprint<T>()), ...);
}

template <template <class> class... S>
void print_unlisted() {
  static_assert((!kLooksInto<S> && ...));
  print<S<int>...>();
}

int main() {
  struct Local {
    long price, quantity;
  };
  static_assert(kSame<Local, Order> && kSame<Internal, Order>);
  enum { kUnnamed } unnamed{};
  print<Order, Book<Local>, Widest<int>, Packed<long>, Huge<Local>, HoldsAnonymous<int>, Empty,
        Desk<Local>>();
  print<__int128, unsigned __int128, long double, char, one::Box<Local>, one::Colour, decltype(unnamed),
        timespec, pthread_mutex_t>();
  print_unlisted<Derived, OnEmpty, BitField, AnonymousUnion, AnonymousStruct, NeedsArgument, NeedArguments,
                 TakesAnything, NeedsName, TooWide, Flexible, TupleLike>();
}

// The fingerprint of a Region's type, which is the same under GCC and Clang and with either standard library.
// The walk that computes it also refuses the members that cannot work between processes.
//
// An aggregate counts by its members' names and fingerprints, and an array, an atomic or a Channel by its
// element's. A number counts by its kind. Every other type, and an aggregate that cannot be listed, counts by
// its name.
#pragma once

#include <latchkey/detail/region/fnv.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>
#include <tuple>
#include <variant>

namespace latchkey {
template <class Platform, class T, std::size_t kCapacity>
class BasicChannel;
}

namespace latchkey::detail::reflect {

// Names, as the compiler prints them in a function's signature.

constexpr bool is_identifier_byte(char c) noexcept {
  const auto byte = static_cast<unsigned char>(c);
  return byte >= 0x80 || c == '_' || c == '$' || (c >= '0' && c <= '9') ||
         ((byte | 32) >= 'a' && (byte | 32) <= 'z');
}

constexpr std::string_view trailing_identifier(std::string_view text) noexcept {
  std::size_t start = text.size();
  while (start > 0 && is_identifier_byte(text[start - 1])) --start;
  return text.substr(start);
}

template <class T>
consteval auto full_name() {
  const std::string_view signature = __PRETTY_FUNCTION__;  // "... T = NAME]"
  return signature.substr(0, signature.size() - 1).substr(signature.find("T = ") + 4);
}

// Without scope and template arguments. Empty for a type that has no name.
template <class T>
consteval std::string_view short_name() {
  std::string_view name = full_name<T>();
  for (int depth = 0; !name.empty() && (depth > 0 || name.back() == '>'); name.remove_suffix(1)) {
    depth += int{name.back() == '>'} - int{name.back() == '<'};
  }
  return trailing_identifier(name);
}

template <auto kField>
consteval auto field_name() {
  std::string_view signature = __PRETTY_FUNCTION__;  // "... object.NAME}]", perhaps with parentheses.
  while (!is_identifier_byte(signature.back())) signature.remove_suffix(1);
  return trailing_identifier(signature);
}

// Listing an aggregate's members. They are counted by how many `{}` initialise it, and then bound by name.

// Clang cannot pass a plain pointer to a member of an object as a template argument.
template <class Declared>
struct Field {
  using Type = Declared;
  std::remove_reference_t<Declared>* address;
};

inline constexpr std::size_t kMostMembers = 64;

template <std::size_t kCount>
struct Arity;

// A call with a list of `{}` is ambiguous if T has so many members, even where T{...} is an error.
struct LongList {
  LongList(std::initializer_list<int>);
};
template <class T>
struct Either {
  static void take(const T&);
  static void take(const LongList&);
};

// Each LIST has one item, and 1, 2, 4, 8, 16 and 32 more where those parts are not NONE.
// clang-format off
#define LATCHKEY_NONE(item, id)
#define LATCHKEY_1(item, id) , item(id)
#define LATCHKEY_2(item, id) LATCHKEY_1(item, id##0) LATCHKEY_1(item, id##1)
#define LATCHKEY_4(item, id) LATCHKEY_2(item, id##0) LATCHKEY_2(item, id##1)
#define LATCHKEY_8(item, id) LATCHKEY_4(item, id##0) LATCHKEY_4(item, id##1)
#define LATCHKEY_16(item, id) LATCHKEY_8(item, id##0) LATCHKEY_8(item, id##1)
#define LATCHKEY_32(item, id) LATCHKEY_16(item, id##0) LATCHKEY_16(item, id##1)
#define LATCHKEY_LIST(item, a, b, c, d, e, f) \
  item(m) a(item, ma) b(item, mb) c(item, mc) d(item, md) e(item, me) f(item, mf)
#define LATCHKEY_NAME(id) id
#define LATCHKEY_ZERO(id) 0
#define LATCHKEY_BRACES(id) {}
#define LATCHKEY_FIELD(id) Field<decltype(id)>{&(id)}
#define LATCHKEY_ARITY(...)                                                                              \
  template <>                                                                                            \
  struct Arity<std::initializer_list<int>{LATCHKEY_LIST(LATCHKEY_ZERO, __VA_ARGS__)}.size()> {           \
    template <class T, class... Next>                                                                    \
    static constexpr bool kAccepts = requires { T{LATCHKEY_LIST(LATCHKEY_BRACES, __VA_ARGS__), Next{}...}; }; \
    template <class T>                                                                                   \
    static constexpr bool kHasMore = !requires { Either<T>::take({LATCHKEY_LIST(LATCHKEY_BRACES, __VA_ARGS__), {}}); }; \
    /* Returns nothing if a member is a bit-field. */                                                    \
    template <class T>                                                                                   \
    static constexpr auto fields(T& object) {                                                            \
      [[maybe_unused]] auto& [LATCHKEY_LIST(LATCHKEY_NAME, __VA_ARGS__)] = object;                       \
      if constexpr (requires { std::tuple{LATCHKEY_LIST(LATCHKEY_FIELD, __VA_ARGS__)}; }) {              \
        return std::tuple{LATCHKEY_LIST(LATCHKEY_FIELD, __VA_ARGS__)};                                   \
      }                                                                                                  \
    }                                                                                                    \
  };
#define LATCHKEY_ARITIES_2(...) LATCHKEY_ARITY(LATCHKEY_NONE, __VA_ARGS__) LATCHKEY_ARITY(LATCHKEY_1, __VA_ARGS__)
#define LATCHKEY_ARITIES_4(...) LATCHKEY_ARITIES_2(LATCHKEY_NONE, __VA_ARGS__) LATCHKEY_ARITIES_2(LATCHKEY_2, __VA_ARGS__)
#define LATCHKEY_ARITIES_8(...) LATCHKEY_ARITIES_4(LATCHKEY_NONE, __VA_ARGS__) LATCHKEY_ARITIES_4(LATCHKEY_4, __VA_ARGS__)
#define LATCHKEY_ARITIES_16(...) LATCHKEY_ARITIES_8(LATCHKEY_NONE, __VA_ARGS__) LATCHKEY_ARITIES_8(LATCHKEY_8, __VA_ARGS__)
#define LATCHKEY_ARITIES_32(last) LATCHKEY_ARITIES_16(LATCHKEY_NONE, last) LATCHKEY_ARITIES_16(LATCHKEY_16, last)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Waddress-of-packed-member"
LATCHKEY_ARITIES_32(LATCHKEY_NONE)
LATCHKEY_ARITIES_32(LATCHKEY_32)
#pragma GCC diagnostic pop
// clang-format on

template <>
struct Arity<0> {
  template <class T, class... Next>
  static constexpr bool kAccepts = requires { T{Next{}...}; };
};

template <class T, std::size_t kCount = 0>
consteval std::size_t count_members() {
  if constexpr (kCount < kMostMembers) {
    if constexpr (Arity<kCount + 1>::template kAccepts<T>) return count_members<T, kCount + 1>();
  }
  return kCount;
}

// Initialisers that each fit one kind of member.
template <std::size_t>
struct AnyValue {
  template <class U>
  operator U() &&;
};
struct AnyReference {
  template <class U>
  operator U&() const;
};
template <class T>
struct BaseOf {
  template <class U>
    requires std::is_base_of_v<U, T>
  operator U() &&;
};
// Clang says which types are those of anonymous unions and structs, and GCC makes their constructors private.
struct Anonymous {
  template <class U>
    requires(std::is_aggregate_v<U> && short_name<U>().empty() &&
             (!std::is_default_constructible_v<U> ||
              full_name<U>().find("(anonymous union") != std::string_view::npos ||
              full_name<U>().find("(anonymous struct") != std::string_view::npos))
  operator U() &&;

 private:
  // Without this, it would go on to try the first member of a member.
  template <class U>
  operator U() &&;
};

// Whether T has more than `kCount` members. The next may be an array of a type that `{}` does not initialise.
template <class T, std::size_t kCount, class... Tried>
consteval bool has_more_members() {
  using Next = AnyValue<sizeof...(Tried)>;
  if constexpr (sizeof...(Tried) == kMostMembers) {
    return Arity<kCount>::template kAccepts<T, AnyReference>;
  } else {
    return Arity<kCount>::template kAccepts<T, Tried..., Next> ||
           has_more_members<T, kCount, Tried..., Next>();
  }
}

// GCC does not count a flexible array. Clang does, but gives it no value, and lets no class derive from T.
template <class T>
concept EndsInFlexibleArray = std::is_aggregate_v<T> && count_members<T>() > 0 &&
                              (Arity<count_members<T>()>::template kHasMore<T> ||
                               !(Arity<count_members<T>() - 1>::template kAccepts<T, AnyValue<0>> ||
                                 Arity<count_members<T>() - 1>::template kAccepts<T, AnyReference>));

// Binding the members of any other type would not be false, but an error.
template <class T, std::size_t... kIndex>
consteval bool can_bind(std::index_sequence<kIndex...> /*members*/) {
  return sizeof...(kIndex) > 0 && !has_more_members<T, sizeof...(kIndex)>() && !requires {
    std::tuple_size<T>::value;
  } && !Arity<0>::kAccepts<T, BaseOf<T>> && !(Arity<kIndex>::template kAccepts<T, Anonymous> || ...);
}

// It gives the members addresses at compile time. It is never defined, so it takes no room in the program.
#ifdef __clang__
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wundefined-internal"
#pragma clang diagnostic ignored "-Wundefined-var-template"
#endif
template <class T>
struct Specimen {
  static Specimen never_defined;
  T object;
};

template <class T>
consteval auto fields_of() {
  return Arity<count_members<T>()>::fields(Specimen<T>::never_defined.object);
}
#ifdef __clang__
#pragma clang diagnostic pop
#endif

template <class T>
concept Listable =
    std::is_class_v<T> && std::is_aggregate_v<T> && !EndsInFlexibleArray<T> &&
    can_bind<T>(std::make_index_sequence<count_members<T>()>()) && !std::is_void_v<decltype(fields_of<T>())>;

// The type's kRegionVersion, or zero. A class that inherits that name twice finds it ambiguous, even if
// private.
struct HasVersion {
  static constexpr unsigned kRegionVersion = 0;
};
template <class T>
struct VersionProbe : T, HasVersion {};

template <class T>
consteval std::uint64_t version_of() {
  if constexpr (requires { T::kRegionVersion; }) {
    return T::kRegionVersion;
  } else if constexpr (std::is_class_v<T> && !std::is_final_v<T> && !EndsInFlexibleArray<T>) {
    static_assert(
        requires { VersionProbe<T>::kRegionVersion; },
        "kRegionVersion must be public, or it would not count");
  }
  return 0;
}

// The walk.

template <class T>
consteval std::uint64_t fingerprint();

template <class T, template <class...> class Template>
inline constexpr bool kIsA = false;
template <class... Arguments, template <class...> class Template>
inline constexpr bool kIsA<Template<Arguments...>, Template> = true;

template <class T>
inline constexpr bool kIsStdArray = false;
template <class Element, std::size_t kSize>
inline constexpr bool kIsStdArray<std::array<Element, kSize>> = true;

template <class T>
inline constexpr bool kIsChannel = false;
template <class Platform, class Item, std::size_t kCapacity>
inline constexpr bool kIsChannel<BasicChannel<Platform, Item, kCapacity>> = true;

template <class T>
consteval bool is_named(std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, short_name<T>()) != names.end();
}

template <class T>
consteval void refuse_if_process_local() {
  static_assert(!std::is_pointer_v<T> && !std::is_reference_v<T> && !std::is_member_function_pointer_v<T>,
                "a Region cannot hold a pointer or a reference: store an index or an offset");
  static_assert(!std::is_polymorphic_v<T>,
                "a Region cannot hold a polymorphic type: its vtable is in one process");
  if constexpr (kIsA<T, std::optional> || kIsA<T, std::pair> || kIsA<T, std::tuple> ||
                kIsA<T, std::variant>) {
    []<template <class...> class Holder, class... Held>(Holder<Held...>*) {
      (static_cast<void>(fingerprint<Held>()), ...);
    }(static_cast<T*>(nullptr));
  } else if constexpr (kIsChannel<T>) {
    static_assert(std::is_trivially_copyable_v<typename T::value_type>,
                  "a Region cannot hold a Channel of a type that is not trivially copyable");
  } else if constexpr (kIsA<T, std::atomic>) {
    static_assert(sizeof(T) <= 16,
                  "a Region cannot hold so large a std::atomic: guard the value with a latchkey::Mutex");
  } else if constexpr (std::is_class_v<T> && !kIsStdArray<T> && full_name<T>().starts_with("std::")) {
    constexpr bool kWaits = short_name<T>().ends_with("mutex") ||
                            is_named<T>({"condition_variable", "condition_variable_any", "counting_semaphore",
                                         "latch", "barrier", "once_flag"});
    static_assert(!kWaits,
                  "a Region cannot hold the standard's locks and waits: use latchkey::Mutex, "
                  "ConditionVariable or Latch");
    // Clang prints libc++'s basic_string_view<char> as string_view.
    constexpr bool kPoints = !std::is_trivially_destructible_v<T> || short_name<T>().ends_with("_view") ||
                             is_named<T>({"span", "reference_wrapper", "initializer_list", "error_code"});
    static_assert(kWaits || !kPoints,
                  "a Region cannot hold a standard container, string, view or smart pointer: use std::array "
                  "and a count");
  }
}

template <class T>
consteval std::string_view kind_of() {
  if constexpr (std::is_class_v<T> || std::is_union_v<T> || std::is_enum_v<T>) {
    return short_name<T>();
  } else if constexpr (std::is_same_v<T, bool>) {
    return "bool";
  } else if constexpr (std::is_convertible_v<T, long> && std::totally_ordered<T>) {
    // The standard's traits leave out __int128 and __float128 in some modes.
    return static_cast<T>(0.5) > T{} ? "float" : static_cast<T>(-1) < T{} ? "signed" : "unsigned";
  } else {
    return "";
  }
}

template <class T, std::size_t... kIndex>
consteval void add_members(Fnv& hash, std::index_sequence<kIndex...> /*members*/) {
  using Fields = decltype(fields_of<T>());
  (hash.add(fingerprint<typename std::tuple_element_t<kIndex, Fields>::Type>()), ...);
  (hash.add(field_name<std::get<kIndex>(fields_of<T>())>()).add(","), ...);
}

template <class Qualified>
consteval std::uint64_t fingerprint() {
  using T = std::remove_cv_t<Qualified>;
  refuse_if_process_local<T>();
  Fnv hash;
  if constexpr (kIsA<T, std::atomic>) {
    return fingerprint<decltype(std::declval<T&>().load())>();
  } else if constexpr (kIsStdArray<T>) {
    return hash.add(std::tuple_size_v<T>).add(fingerprint<typename T::value_type>()).value();
  } else if constexpr (kIsChannel<T>) {
    return hash.add("Channel").add(T::capacity()).add(fingerprint<typename T::value_type>()).value();
  } else if constexpr (std::is_array_v<T>) {
    return hash.add(std::extent_v<T>).add(fingerprint<std::remove_extent_t<T>>()).value();
  } else {
    if constexpr (Listable<T>) {
      add_members<T>(hash, std::make_index_sequence<count_members<T>()>());
    } else if constexpr (!std::is_empty_v<T> || !std::is_aggregate_v<T>) {
      hash.add(kind_of<T>());
    }
    return hash.add(sizeof(T)).value();
  }
}

}  // namespace latchkey::detail::reflect

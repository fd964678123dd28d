#pragma once

#if __cplusplus < 202002L
#error "Lockstep needs C++20. Compile with -std=c++20."
#endif

#include <cstddef>
#include <initializer_list>
#include <sstream>
#include <stdexcept>
#include <string>

#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__) || \
    defined(__ASSOCIATIVE_MATH__)
#error \
    "Lockstep cannot give the same bits under -ffast-math, -Ofast or their parts. Remove the flag."
#endif

namespace lockstep {

/// Everything the library throws derives from this.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {

/// Anything that can be streamed. Hiding its type keeps each message from compiling its own stream.
class Printable {
 public:
  template <class T>
  Printable(const T& value) : value_(&value), print_(&print_as<T>) {}
  template <std::size_t Size>
  Printable(const char (&text)[Size]) : value_(text), print_(&print_text) {}

  void print(std::ostream& out) const { print_(out, value_); }

 private:
  template <class T>
  static void print_as(std::ostream& out, const void* value) {
    out << *static_cast<const T*>(value);
  }
  static void print_text(std::ostream& out, const void* text) {
    out << static_cast<const char*>(text);
  }

  const void* value_;
  void (*print_)(std::ostream&, const void*);
};

[[gnu::noinline]] inline std::string print_all(std::initializer_list<Printable> parts) {
  std::ostringstream text;
  for (const Printable& part : parts) {
    part.print(text);
  }
  return text.str();
}

[[noreturn, gnu::cold, gnu::noinline]] inline void throw_all(
    std::initializer_list<Printable> parts) {
  throw Error(print_all(parts));
}

template <class... Parts>
std::string concat(const Parts&... parts) {
  return print_all({parts...});
}

/// Throws an `Error` whose message is `parts`, streamed one after the other.
template <class... Parts>
[[noreturn, gnu::cold]] void fail(const Parts&... parts) {
  throw_all({parts...});
}

}  // namespace detail
}  // namespace lockstep

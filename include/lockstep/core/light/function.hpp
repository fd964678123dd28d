#pragma once

// `std::function` makes the compiler instantiate about 20 functions for each lambda that it holds,
// among them a copy of all that the lambda captures. These two types make three or four.

#include <atomic>
#include <cstddef>
#include <functional>
#include <utility>

namespace lockstep::detail {

/// Refers to a callable that outlives it, and never allocates.
template <class... Arguments>
class FunctionRef {
 public:
  template <class Callable>
  FunctionRef(const Callable& callable) : callable_(&callable), call_(&call_as<Callable>) {}

  void operator()(Arguments... arguments) const { call_(callable_, arguments...); }

 private:
  template <class Callable>
  static void call_as(const void* callable, Arguments... arguments) {
    (*static_cast<const Callable*>(callable))(arguments...);
  }

  const void* callable_;
  void (*call_)(const void*, Arguments...);
};

/// Counts the owners of a callable of any type, and destroys it with the last.
class SharedCallable {
 public:
  struct Block {
    void (*destroy)(Block*);
    std::atomic<std::size_t> owners = 1;
  };

  SharedCallable() = default;
  explicit SharedCallable(Block* block) : block_(block) {}
  SharedCallable(const SharedCallable& other) noexcept : block_(other.block_) {
    if (block_ != nullptr) {
      ++block_->owners;
    }
  }
  SharedCallable(SharedCallable&& other) noexcept : block_(std::exchange(other.block_, nullptr)) {}
  SharedCallable& operator=(SharedCallable other) noexcept {
    std::swap(block_, other.block_);
    return *this;
  }
  [[gnu::noinline]] ~SharedCallable() {
    if (block_ != nullptr && --block_->owners == 0) {
      block_->destroy(block_);
    }
  }

  Block* get() const { return block_; }

 private:
  Block* block_ = nullptr;
};

template <class Signature>
class LightFunction;

/// Owns a callable, as `std::function` does, except that copies share it.
template <class Result, class... Arguments>
class LightFunction<Result(Arguments...)> {
 public:
  LightFunction() = default;
  LightFunction(std::nullptr_t) {}

  template <class Callable>
  requires requires(Callable& callable, Arguments&&... arguments) {
    callable(std::forward<Arguments>(arguments)...);
  }
  LightFunction(Callable callable) : call_(&Holder<Callable>::call) {
    if constexpr (requires { callable.operator bool(); }) {
      if (!callable) {  // An empty `std::function` stays empty.
        return;
      }
    }
    shared_ = SharedCallable(new Holder<Callable>{{&Holder<Callable>::free}, std::move(callable)});
  }

  explicit operator bool() const { return shared_.get() != nullptr; }
  /// A `std::function` that held an empty one would not itself be empty.
  operator std::function<Result(Arguments...)>() const = delete;

  // NOLINTNEXTLINE(performance-unnecessary-value-param): the signature's types are forwarded.
  Result operator()(Arguments... arguments) const {
    if (shared_.get() == nullptr) {
      throw std::bad_function_call();
    }
    return call_(shared_.get(), std::forward<Arguments>(arguments)...);
  }

 private:
  using Block = SharedCallable::Block;

  template <class Callable>
  struct Holder : Block {
    Callable callable;

    static void free(Block* block) { delete static_cast<Holder*>(block); }
    static Result call(Block* block, Arguments&&... arguments) {
      return static_cast<Result>(
          static_cast<Holder*>(block)->callable(std::forward<Arguments>(arguments)...));
    }
  };

  SharedCallable shared_;
  Result (*call_)(Block*, Arguments&&...) = nullptr;
};

}  // namespace lockstep::detail

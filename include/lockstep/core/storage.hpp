#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>

#include "lockstep/core/context.hpp"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define LOCKSTEP_DETAIL_SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define LOCKSTEP_DETAIL_SANITIZED
#endif
#endif

namespace lockstep::detail {

#ifdef LOCKSTEP_DETAIL_SANITIZED
inline constexpr bool sanitized = true;  // A sanitizer can only guard blocks that it handed out.
#else
inline constexpr bool sanitized = false;
#endif

/// Blocks that come and go within a step share the rank's arena. A large one that lasts gets pages
/// of its own, so that it leaves no hole there and its memory returns to the system with it.
enum class Lifetime : std::uint8_t { step, lasting };

/// Decides what memory a block gets in a dry run. Large blocks of numbers all share one region,
/// since their values do not matter. Indices must stay in range, so they get zeroed memory.
enum class Contents : std::uint8_t { numbers, indices };

/// Aligned memory that is charged to the ledger of the rank that made it. It starts released, and
/// can be acquired and released many times while tensors keep referring to it.
class Storage {
 public:
  Storage(std::size_t bytes, Category category, Lifetime lifetime = Lifetime::step,
          Contents contents = Contents::numbers)
      : ledger_(context().ledger),
        bytes_(bytes),
        category_(category),
        dry_(dry_run()),
        source_(choose_source(lifetime, contents)) {}
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage() { release(); }

  /// The contents are undefined, unless it was already resident.
  std::byte* acquire();

  void release();

  bool resident() const { return data_ != nullptr; }
  std::size_t bytes() const { return bytes_; }

  std::byte* data() const;

  /// Adds what it holds at this moment to `total`.
  void count(MemoryBytes& total) const { entry(total, category_) += resident() ? bytes_ : 0; }

 private:
  enum class Source : std::uint8_t { heap, arena, mapping, stand_in };

  Source choose_source(Lifetime lifetime, Contents contents) const;

  std::shared_ptr<Ledger> ledger_;
  std::size_t bytes_;
  Category category_;
  bool dry_;
  Source source_;
  std::optional<Mapping> mapping_;
  std::byte* data_ = nullptr;
};

/// Uninitialised working space for one function call.
template <class T>
class Scratch {
 public:
  explicit Scratch(std::size_t count)
      : storage_(count * sizeof(T), Category::buffers, Lifetime::step,
                 std::is_integral_v<T> ? Contents::indices : Contents::numbers) {
    storage_.acquire();
  }

  T* data() const { return reinterpret_cast<T*>(storage_.data()); }
  std::span<T> span() const { return {data(), storage_.bytes() / sizeof(T)}; }

 private:
  Storage storage_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/core/storage.ipp"
#endif

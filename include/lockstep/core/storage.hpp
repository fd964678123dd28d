#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <optional>
#include <span>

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

/// Aligned memory that is charged to the ledger of the rank that made it. It starts released, and
/// can be acquired and released many times while tensors keep referring to it.
class Storage {
 public:
  Storage(std::size_t bytes, Category category, Lifetime lifetime = Lifetime::step)
      : ledger_(context().ledger), bytes_(bytes), category_(category), lifetime_(lifetime) {}
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage() { release(); }

  /// The contents are undefined, unless it was already resident.
  std::byte* acquire() {
    if (resident()) {
      return data_;
    }
    if (on_heap()) {
      data_ = static_cast<std::byte*>(::operator new (bytes_, std::align_val_t{cache_line}));
    } else if (lifetime_ == Lifetime::lasting) {
      mapping_.emplace(bytes_).commit(bytes_);
      data_ = mapping_->data();
    } else {
      data_ = ledger_->allocate(bytes_);
    }
    ledger_->charge(category_, bytes_);
    return data_;
  }

  void release() {
    if (!resident()) {
      return;
    }
    if (on_heap()) {
      ::operator delete (data_, std::align_val_t{cache_line});
    } else if (lifetime_ == Lifetime::lasting) {
      mapping_.reset();
    } else {
      ledger_->deallocate(data_, bytes_);
    }
    ledger_->refund(category_, bytes_);
    data_ = nullptr;
  }

  bool resident() const { return data_ != nullptr; }
  std::byte* data() const { return data_; }
  std::size_t bytes() const { return bytes_; }

  /// Adds what it holds at this moment to `total`.
  void count(MemoryBytes& total) const { entry(total, category_) += resident() ? bytes_ : 0; }

 private:
  bool on_heap() const {
    return sanitized || bytes_ < (lifetime_ == Lifetime::lasting ? 65536 : 1024);
  }

  std::shared_ptr<Ledger> ledger_;
  std::size_t bytes_;
  Category category_;
  Lifetime lifetime_;
  std::optional<Mapping> mapping_;
  std::byte* data_ = nullptr;
};

/// Uninitialised working space for one function call.
template <class T>
class Scratch {
 public:
  explicit Scratch(std::size_t count) : storage_(count * sizeof(T), Category::buffers) {
    storage_.acquire();
  }

  T* data() const { return reinterpret_cast<T*>(storage_.data()); }
  std::span<T> span() const { return {data(), storage_.bytes() / sizeof(T)}; }

 private:
  Storage storage_;
};

}  // namespace lockstep::detail

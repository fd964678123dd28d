#pragma once

// A family that has parts of its own travels inside each config that it has read. So every copy of
// the config builds the same model, and there is no global table.

#include <atomic>
#include <cstddef>
#include <memory>
#include <string_view>
#include <utility>

namespace lockstep {

struct DecoderParts;
struct GPT2Config;
struct LlamaConfig;

namespace detail {

/// What a model needs of an added family. `AddedFamily`, in io, has the rest.
class FamilyParts {
 public:
  virtual ~FamilyParts() = default;
  virtual std::string_view name() const = 0;
  virtual void replace(DecoderParts& parts, const GPT2Config& config) const = 0;
  virtual void replace(DecoderParts& parts, const LlamaConfig& config) const = 0;

 private:
  friend class FamilyHandle;
  std::atomic<std::size_t> handles_ = 1;
};

/// A shared pointer. With `std::shared_ptr`, no config could be constexpr.
class FamilyHandle {
 public:
  constexpr FamilyHandle() = default;
  explicit FamilyHandle(std::unique_ptr<FamilyParts> family) : family_(family.release()) {}
  constexpr FamilyHandle(const FamilyHandle& other) noexcept : family_(other.family_) {
    if (family_ != nullptr) {
      ++family_->handles_;
    }
  }
  constexpr FamilyHandle& operator=(FamilyHandle other) noexcept {
    std::swap(family_, other.family_);
    return *this;
  }
  constexpr ~FamilyHandle() {
    if (family_ != nullptr) {
      release();
    }
  }

  /// Null if the config says all that there is to know.
  constexpr const FamilyParts* get() const { return family_; }

  constexpr bool operator==(const FamilyHandle& other) const {
    return family_ == other.family_ || (family_ != nullptr && other.family_ != nullptr &&
                                        family_->name() == other.family_->name());
  }

 private:
  // Inlined, it makes GCC warn of a use after free, since GCC cannot follow the count.
  [[gnu::noinline]] void release() const {
    if (--family_->handles_ == 0) {
      delete family_;
    }
  }

  FamilyParts* family_ = nullptr;
};

}  // namespace detail
}  // namespace lockstep

#pragma once

#include <cstring>
#include <new>

#include "lockstep/core/inline.hpp"
#include "lockstep/core/storage.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::byte* Storage::acquire() {
  if (resident()) {
    return data_;
  }
  if (source_ == Source::heap) {
    data_ = static_cast<std::byte*>(::operator new (bytes_, std::align_val_t{cache_line}));
    std::memset(data_, 0, dry_ ? bytes_ : 0);
  } else if (source_ == Source::mapping) {
    mapping_.emplace(bytes_, dry_ ? Mapping::Use::sparse : Mapping::Use::dense);
    mapping_->use_huge_pages(huge_page);
    data_ = mapping_->data();
  } else {
    data_ = source_ == Source::arena ? ledger_->allocate(bytes_) : ledger_->stand_in(bytes_);
  }
  ledger_->charge(category_, bytes_);
  return data_;
}

[[gnu::noinline]] LOCKSTEP_INLINE void Storage::release() {
  if (!resident()) {
    return;
  }
  if (source_ == Source::heap) {
    ::operator delete (data_, std::align_val_t{cache_line});
  } else if (source_ == Source::arena) {
    ledger_->deallocate(data_, bytes_);
  }
  mapping_.reset();
  ledger_->refund(category_, bytes_);
  data_ = nullptr;
}

LOCKSTEP_INLINE std::byte* Storage::data() const {
  if (dry_ && !dry_run()) {
    fail("this tensor was made during the dry run of footprint or plan, so it has a shape but no ",
         "values. Plan another copy of a model that keeps what its forward computes");
  }
  return data_;
}

LOCKSTEP_INLINE Storage::Source Storage::choose_source(Lifetime lifetime, Contents contents) const {
  const bool alone = dry_ ? contents == Contents::indices : lifetime == Lifetime::lasting;
  if ((sanitized && !dry_) || bytes_ < (alone ? 65536 : 1024)) {
    return Source::heap;
  }
  if (alone) {
    return Source::mapping;
  }
  return dry_ ? Source::stand_in : Source::arena;
}

}  // namespace lockstep::detail

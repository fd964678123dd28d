#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/core/error.hpp"
#include "lockstep/core/random.hpp"
#include "lockstep/data/batches.hpp"
#include "lockstep/data/tokens.hpp"

namespace lockstep {

/// One training sequence, such as a conversation. It never attends to another.
struct Example {
  std::vector<std::int32_t> ids = {};
  std::vector<std::uint8_t> trained = {};  ///< For each id, 1 if predicting it counts in the loss.
};

/// A read-only list of examples, which takes little more memory than their ids. Copies and subsets
/// share the data, and any number of threads may read at once.
class Examples {
 public:
  class Builder;
  struct Split;

  /// The model's inputs are all the tokens before the example's last trained token.
  struct Size {
    std::size_t inputs = 0;
    std::size_t targets = 0;  ///< The trained tokens. The first id is never one.
  };

  Examples() = default;

  std::size_t size() const { return chosen_->size(); }
  bool empty() const { return size() == 0; }
  const std::string& name() const { return name_; }

  Example operator[](std::size_t index) const;
  Size size_of(std::size_t index) const;

  /// The sizes of all the examples, added up.
  Size total() const;

  /// The same examples with every token in the loss, or, given `false`, with their original masks.
  Examples trained_on_all(bool all = true) const;

  /// Holds out `fraction` of the examples, rounded up but never all. They are drawn at random with
  /// a fixed seed, since the list may be sorted. Both parts keep their order.
  Split split(double fraction) const;

  /// The examples whose index `wanted` accepts, under another name.
  template <class Wanted>
  Examples where(const Wanted& wanted, const std::string& name) const {
    Numbers kept;
    for (std::size_t index = 0; index < size(); ++index) {
      if (wanted(index)) {
        kept.push_back((*chosen_)[index]);
      }
    }
    Examples part = *this;
    part.chosen_ = std::make_shared<const Numbers>(std::move(kept));
    part.name_ = name;
    return part;
  }

  /// The memory of the whole list, which its subsets share.
  std::size_t resident_bytes() const { return store_->ids.resident_bytes() + store_->overhead(); }

  /// A hash of the ids, the loss masks and the examples' lengths.
  std::uint64_t fingerprint() const;

 private:
  struct Entry {
    std::size_t first;  // In the stream of all the ids.
    std::uint32_t length;
    std::uint32_t inputs;
    std::uint32_t targets;
  };

  // A deque grows without copying itself, so building one peaks at its final size.
  struct Store {
    Tokens ids;
    std::deque<std::uint8_t> trained;  // A bit for each id.
    std::deque<Entry> entries;

    std::size_t overhead() const;
  };
  using Numbers = std::vector<std::uint32_t>;

  const Entry& entry_of(std::size_t index) const;

  std::shared_ptr<const Store> store_ = std::make_shared<const Store>();
  std::shared_ptr<const Numbers> chosen_ = std::make_shared<const Numbers>();
  std::string name_ = "the examples";
  bool whole_ = false;
};

class Examples::Builder {
 public:
  /// `name` identifies the examples in errors.
  explicit Builder(const std::string& name = "the examples") : name_(name), ids_(name) {}

  void add(const Example& example);

  std::size_t resident_bytes() const { return ids_.resident_bytes() + store_.overhead(); }

  Examples finish() &&;

 private:
  std::string name_;
  detail::TokenCollector ids_;
  Store store_;
};

struct Examples::Split {
  Examples train;
  Examples held_out;
};

namespace detail {

/// A predicate that is true for a random `fraction` of the indices below `count`.
std::function<bool(std::size_t)> draw_held_out(std::size_t count, double fraction);

}  // namespace detail

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/examples.ipp"
#endif

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <limits>
#include <memory>
#include <numeric>
#include <span>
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

  Example operator[](std::size_t index) const {
    const Entry& entry = entry_of(index);
    Example example{std::vector<std::int32_t>(entry.length),
                    std::vector<std::uint8_t>(entry.length)};
    store_->ids.copy(entry.first, example.ids);
    for (std::size_t offset = 1; offset < entry.length; ++offset) {
      const std::size_t bit = entry.first + offset;
      example.trained[offset] = whole_ ? 1 : (store_->trained[bit / 8] >> (bit % 8)) & 1U;
    }
    return example;
  }

  Size size_of(std::size_t index) const {
    const Entry& entry = entry_of(index);
    return whole_ ? Size{entry.length - 1, entry.length - 1} : Size{entry.inputs, entry.targets};
  }

  /// The sizes of all the examples, added up.
  Size total() const {
    Size sum;
    for (std::size_t index = 0; index < size(); ++index) {
      sum.inputs += size_of(index).inputs;
      sum.targets += size_of(index).targets;
    }
    return sum;
  }

  /// The same examples with every token in the loss, or, given `false`, with their original masks.
  Examples trained_on_all(bool all = true) const {
    Examples other = *this;
    other.whole_ = all;
    return other;
  }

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
  std::uint64_t fingerprint() const {
    std::uint64_t hash = 0;
    for (std::size_t index = 0; index < size(); ++index) {
      const Example example = (*this)[index];
      for (std::size_t offset = 0; offset < example.ids.size(); ++offset) {
        const auto id = static_cast<std::uint64_t>(example.ids[offset]);
        hash = detail::scramble(hash ^ (2 * id + example.trained[offset]));
      }
      hash = detail::scramble(hash + example.ids.size());
    }
    return hash;
  }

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

    std::size_t overhead() const {
      return trained.size() + entries.size() * (sizeof(Entry) + sizeof(std::uint32_t));
    }
  };
  using Numbers = std::vector<std::uint32_t>;

  const Entry& entry_of(std::size_t index) const {
    if (index >= size()) {
      detail::fail("cannot take example ", index, " of ", name_, ", which has ", size());
    }
    return store_->entries[(*chosen_)[index]];
  }

  std::shared_ptr<const Store> store_ = std::make_shared<const Store>();
  std::shared_ptr<const Numbers> chosen_ = std::make_shared<const Numbers>();
  std::string name_ = "the examples";
  bool whole_ = false;
};

class Examples::Builder {
 public:
  /// `name` identifies the examples in errors.
  explicit Builder(const std::string& name = "the examples") : name_(name), ids_(name) {}

  void add(const Example& example) {
    constexpr std::size_t most = std::numeric_limits<std::uint32_t>::max();
    const std::size_t length = example.ids.size();
    if (length == 0 || example.trained.size() != length) {
      detail::fail("an example needs at least 1 id and a mark for each, but has ", length,
                   " ids and ", example.trained.size(), " marks");
    }
    if (length > most || store_.entries.size() == most) {
      detail::fail(name_, " passes the limit of ", most, " examples, or of ids in one");
    }
    detail::check_vocabulary(example.ids, detail::max_vocabulary, name_, ids_.size());
    Entry entry{ids_.size(), static_cast<std::uint32_t>(length), 0, 0};
    ids_.append(example.ids);
    store_.trained.resize(detail::ceil_div(ids_.size(), 8));
    for (std::uint32_t offset = 1; offset < entry.length; ++offset) {
      if (example.trained[offset] != 0) {
        const std::size_t bit = entry.first + offset;
        store_.trained[bit / 8] |= static_cast<std::uint8_t>(1U << (bit % 8));
        entry.inputs = offset;
        ++entry.targets;
      }
    }
    store_.entries.push_back(entry);
  }

  std::size_t resident_bytes() const { return ids_.resident_bytes() + store_.overhead(); }

  Examples finish() && {
    Numbers all(store_.entries.size());
    std::iota(all.begin(), all.end(), 0);
    store_.ids = std::move(ids_).finish();
    Examples examples;
    examples.store_ = std::make_shared<const Store>(std::move(store_));
    examples.chosen_ = std::make_shared<const Numbers>(std::move(all));
    examples.name_ = name_;
    return examples;
  }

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
inline std::function<bool(std::size_t)> draw_held_out(std::size_t count, double fraction) {
  const std::size_t held = std::min(held_out_count(count, fraction), count - 1);
  return [count, held, order = Random(0).fork(Purpose::shuffle)](std::size_t index) {
    return shuffled_index(index, count, order) < held;
  };
}

}  // namespace detail

inline Examples::Split Examples::split(double fraction) const {
  const auto drawn = detail::draw_held_out(size(), fraction);
  const Examples held = where(drawn, "the held-out part of " + name_);
  return {where([&](std::size_t index) { return !drawn(index); },
                held.empty() ? name_ : "the training part of " + name_),
          held};
}

}  // namespace lockstep

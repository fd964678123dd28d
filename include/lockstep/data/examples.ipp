#pragma once

#include <algorithm>
#include <limits>
#include <numeric>
#include <span>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/examples.hpp"

namespace lockstep {

LOCKSTEP_INLINE Example Examples::operator[](std::size_t index) const {
  const Entry& entry = entry_of(index);
  Example example{std::vector<std::int32_t>(entry.length), std::vector<std::uint8_t>(entry.length)};
  store_->ids.copy(entry.first, example.ids);
  for (std::size_t offset = 1; offset < entry.length;) {
    std::size_t bit = entry.first + offset;
    const unsigned bits = whole_ ? 255U : store_->trained[bit / 8];
    for (bit %= 8; bit < 8 && offset < entry.length; ++bit, ++offset) {
      example.trained[offset] = (bits >> bit) & 1U;
    }
  }
  return example;
}

LOCKSTEP_INLINE Examples::Size Examples::size_of(std::size_t index) const {
  const Entry& entry = entry_of(index);
  return whole_ ? Size{entry.length - 1, entry.length - 1} : Size{entry.inputs, entry.targets};
}

LOCKSTEP_INLINE Examples::Size Examples::total() const {
  Size sum;
  for (std::size_t index = 0; index < size(); ++index) {
    sum.inputs += size_of(index).inputs;
    sum.targets += size_of(index).targets;
  }
  return sum;
}

LOCKSTEP_INLINE Examples Examples::trained_on_all(bool all) const {
  Examples other = *this;
  other.whole_ = all;
  return other;
}

LOCKSTEP_INLINE std::uint64_t Examples::fingerprint() const {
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

LOCKSTEP_INLINE std::size_t Examples::Store::overhead() const {
  return trained.size() + entries.size() * (sizeof(Entry) + sizeof(std::uint32_t));
}

LOCKSTEP_INLINE const Examples::Entry& Examples::entry_of(std::size_t index) const {
  if (index >= size()) {
    detail::fail("cannot take example ", index, " of ", name_, ", which has ", size());
  }
  return store_->entries[(*chosen_)[index]];
}

LOCKSTEP_INLINE void Examples::Builder::add(const Example& example) {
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

LOCKSTEP_INLINE Examples Examples::Builder::finish() && {
  Numbers all(store_.entries.size());
  std::iota(all.begin(), all.end(), 0);
  store_.ids = std::move(ids_).finish();
  Examples examples;
  examples.store_ = std::make_shared<const Store>(std::move(store_));
  examples.chosen_ = std::make_shared<const Numbers>(std::move(all));
  examples.name_ = name_;
  return examples;
}

namespace detail {

LOCKSTEP_INLINE std::function<bool(std::size_t)> draw_held_out(std::size_t count, double fraction) {
  const std::size_t held = std::min(held_out_count(count, fraction), count - 1);
  return [count, held, order = Random(0).fork(Purpose::shuffle)](std::size_t index) {
    return shuffled_index(index, count, order) < held;
  };
}

}  // namespace detail

LOCKSTEP_INLINE Examples::Split Examples::split(double fraction) const {
  const auto drawn = detail::draw_held_out(size(), fraction);
  const Examples held = where(drawn, "the held-out part of " + name_);
  return {where([&](std::size_t index) { return !drawn(index); },
                held.empty() ? name_ : "the training part of " + name_),
          held};
}

}  // namespace lockstep

#pragma once

// Searching and sorting that a program compiles once. The standard's hash tables and sorts are
// compiled again for each type, and its searches unroll their loop for each predicate.

#include <algorithm>
#include <cstddef>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lockstep/core/light/vector.hpp"

namespace lockstep::detail {

/// A set of objects, by address. It numbers them from 0 in the order in which they were inserted.
class PointerSet {
 public:
  /// Returns whether `object` is new.
  [[gnu::noinline]] bool insert(const void* object) {
    return numbers_.try_emplace(object, numbers_.size()).second;
  }
  [[gnu::noinline]] std::optional<std::size_t> number_of(const void* object) const {
    const auto found = numbers_.find(object);
    return found != numbers_.end() ? std::optional(found->second) : std::nullopt;
  }
  bool contains(const void* object) const { return number_of(object).has_value(); }
  void clear() { numbers_.clear(); }

 private:
  std::unordered_map<const void*, std::size_t> numbers_;
};

/// A value for each object, by address. Adding one may move the others.
template <class Value>
class PointerMap {
 public:
  /// The value of `object`, which is `first` if it had none.
  Value& get_or_add(const void* object, Value first) {
    return keys_.insert(object) ? values_.push_back(std::move(first)) : at(object);
  }
  Value& at(const void* object) { return values_[keys_.number_of(object).value()]; }
  /// Null if it has none.
  const Value* find(const void* object) const {
    const std::optional<std::size_t> number = keys_.number_of(object);
    return number ? &values_[*number] : nullptr;
  }
  LightVector<Value>& values() { return values_; }
  void clear() {
    keys_.clear();
    values_.clear();
  }

 private:
  PointerSet keys_;
  LightVector<Value> values_;
};

/// The first of `elements` that is `wanted`, or null.
template <class Elements, class Predicate>
auto first_where(Elements& elements, const Predicate& wanted) -> decltype(&*elements.begin()) {
  for (auto& element : elements) {
    if (wanted(element)) {
      return &element;
    }
  }
  return nullptr;
}

template <class Elements, class Predicate>
bool any_where(const Elements& elements, const Predicate& wanted) {
  return first_where(elements, wanted) != nullptr;
}

/// The indices of `keys`, from the least key to the greatest. Equal keys keep their order.
inline std::vector<std::size_t> argsort(const std::vector<std::size_t>& keys) {
  std::vector<std::size_t> order(keys.size());
  for (std::size_t index = 0; index < order.size(); ++index) {
    order[index] = index;
  }
  std::sort(order.data(), order.data() + order.size(), [&](std::size_t left, std::size_t right) {
    return keys[left] != keys[right] ? keys[left] < keys[right] : left < right;
  });
  return order;
}

}  // namespace lockstep::detail

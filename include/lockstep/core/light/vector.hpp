#pragma once

// `std::vector` makes the compiler instantiate and optimise about 60 functions for each element
// type, and the engine has dozens of lists of its own structs. This one makes about ten. Lists of
// numbers, and all that users see, are still `std::vector`.

#include <cstddef>
#include <initializer_list>
#include <new>
#include <stdexcept>
#include <type_traits>
#include <utility>

namespace lockstep::detail {

/// The part of `std::vector` that the engine uses, with the same meaning.
template <class T>
class LightVector {
 public:
  LightVector() = default;
  explicit LightVector(std::size_t count) : LightVector() {
    data_ = allocate(count);
    for (capacity_ = count; size_ < count; ++size_) {
      ::new (static_cast<void*>(data_ + size_)) T();
    }
  }
  LightVector(std::initializer_list<T> elements) : LightVector() { append(elements); }
  LightVector(const LightVector& other) : LightVector() { append(other); }
  LightVector(LightVector&& other) noexcept
      : data_(other.data_), size_(other.size_), capacity_(other.capacity_) {
    other.data_ = nullptr;
    other.size_ = other.capacity_ = 0;
  }
  LightVector& operator=(LightVector other) noexcept {
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
    T* const old = data_;
    data_ = other.data_;
    other.data_ = old;
    return *this;
  }
  [[gnu::noinline]] ~LightVector() {
    clear();
    ::operator delete(data_);
  }

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  T* begin() { return data_; }
  T* end() { return data_ + size_; }
  T& front() { return data_[0]; }
  T& back() { return data_[size_ - 1]; }
  T& operator[](std::size_t index) { return data_[index]; }
  T& at(std::size_t index) { return data_[checked(index)]; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  const T& front() const { return data_[0]; }
  const T& back() const { return data_[size_ - 1]; }
  const T& operator[](std::size_t index) const { return data_[index]; }
  const T& at(std::size_t index) const { return data_[checked(index)]; }

  /// `element` is taken by value, so it may be one of this list's.
  [[gnu::noinline]] T& push_back(T element) {
    static_assert(std::is_nothrow_move_constructible_v<T>);
    if (size_ == capacity_) {
      const std::size_t capacity = capacity_ == 0 ? 4 : 2 * capacity_;
      T* const larger = allocate(capacity);
      for (std::size_t index = 0; index < size_; ++index) {
        ::new (static_cast<void*>(larger + index)) T(std::move(data_[index]));
        data_[index].~T();  // NOLINT(bugprone-use-after-move)
      }
      ::operator delete(data_);
      data_ = larger;
      capacity_ = capacity;
    }
    return *::new (static_cast<void*>(data_ + size_++)) T(std::move(element));
  }

  /// Copies the elements of another list to the end of this one.
  template <class Elements>
  void append(const Elements& elements) {
    for (const auto& element : elements) {
      push_back(element);
    }
  }

  void pop_back() { data_[--size_].~T(); }

  void clear() {
    for (T& element : *this) {
      element.~T();
    }
    size_ = 0;
  }

  /// Asks `unwanted` once about each element, in order.
  template <class Predicate>
  void erase_if(const Predicate& unwanted) {
    std::size_t kept = 0;
    for (std::size_t index = 0; index < size_; ++index) {
      if (!unwanted(data_[index]) && kept++ != index) {
        data_[kept - 1] = std::move(data_[index]);
      }
    }
    while (size_ > kept) {
      pop_back();
    }
  }

 private:
  static T* allocate(std::size_t count) {
    static_assert(alignof(T) <= alignof(std::max_align_t));
    return count == 0 ? nullptr : static_cast<T*>(::operator new(count * sizeof(T)));
  }

  std::size_t checked(std::size_t index) const {
    if (index >= size_) {
      throw std::out_of_range("an index is past the end of its list");
    }
    return index;
  }

  T* data_ = nullptr;
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
};

}  // namespace lockstep::detail

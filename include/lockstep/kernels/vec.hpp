#pragma once

// Arithmetic on vectors, and loops over arrays of any length. Kernels are written once
// against `Vec`, and their bits never depend on an address: no loop peels for alignment.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <type_traits>
#include <utility>

#include "lockstep/core/simd.hpp"

// Keeps the compiler to one copy of a function's machine code.
#ifdef __clang__
#define LOCKSTEP_DETAIL_ONE_COPY gnu::noinline
#else
#define LOCKSTEP_DETAIL_ONE_COPY gnu::noipa
#endif

namespace lockstep::detail {

template <class V>
concept Vector = std::is_same_v<V, Vec<float>> || std::is_same_v<V, Vec<double>>;

template <Vector V>
using ScalarOf = std::conditional_t<std::is_same_v<V, Vec<float>>, float, double>;

template <Vector V>
auto packet(V vector) {
  return __builtin_bit_cast(Packet<ScalarOf<V>>, vector);
}

template <class T>
Vec<T> splat(T value) {
  return value - Vec<T>{};  // Unlike adding zero, this keeps the sign of -0 and costs nothing.
}

/// 0, 1, 2, ...
template <class V>
V lane_numbers() {
  return []<std::size_t... Number>(std::index_sequence<Number...>) {
    return V{Number...};
  }
  (std::make_index_sequence<sizeof(V) / sizeof(V{}[0])>{});
}

/// Reads only `count` elements. The other lanes hold `padding`.
template <class T>
Vec<T> load(const T* from, std::size_t count, T padding = 0) {
  Vec<T> vector = splat(padding);
  std::memcpy(&vector, from, count * sizeof(T));
  return vector;
}

template <class T>
void store(T* to, Vec<T> vector, std::size_t count) {
  std::memcpy(to, &vector, count * sizeof(T));
}

/// a * b + c, rounded once if the target can.
template <Vector V>
V fma(V a, V b, V c) {
  return __builtin_bit_cast(V, Eigen::internal::pmadd(packet(a), packet(b), packet(c)));
}

/// A NaN in `a` is kept, here and in `max`.
template <Vector V>
V min(V a, V b) {
  return __builtin_bit_cast(V, Eigen::internal::pmin(packet(a), packet(b)));
}

template <Vector V>
V max(V a, V b) {
  return __builtin_bit_cast(V, Eigen::internal::pmax(packet(a), packet(b)));
}

template <Vector V>
V abs(V x) {
  return __builtin_bit_cast(V, Eigen::internal::pabs(packet(x)));
}

/// Correctly rounded, which Eigen 3.4's is not.
template <Vector V>
V sqrt(V x) {
  constexpr bool single = std::is_same_v<ScalarOf<V>, float>;
#if defined(EIGEN_VECTORIZE_AVX512)
  if constexpr (single) {
    return _mm512_maskz_sqrt_ps(0xffff, x);
  } else {
    return _mm512_maskz_sqrt_pd(0xff, x);
  }
#elif defined(EIGEN_VECTORIZE_AVX)
  if constexpr (single) {
    return _mm256_sqrt_ps(x);
  } else {
    return _mm256_sqrt_pd(x);
  }
#elif defined(EIGEN_VECTORIZE_SSE2)
  if constexpr (single) {
    return _mm_sqrt_ps(x);
  } else {
    return _mm_sqrt_pd(x);
  }
#elif defined(EIGEN_VECTORIZE_NEON) && defined(__aarch64__)
  if constexpr (single) {
    return vsqrtq_f32(x);
  } else {
    return vsqrtq_f64(x);
  }
#else
  for (std::size_t lane = 0; lane < (single ? lanes<float> : lanes<double>); ++lane) {
    x[lane] = std::sqrt(x[lane]);
  }
  return x;
#endif
}

template <Vector V>
ScalarOf<V> sum_lanes(V x) {
  return Eigen::internal::predux(packet(x));
}

template <Vector V>
ScalarOf<V> max_lanes(V x) {
  return Eigen::internal::predux_max(packet(x));
}

/// Marks an array that `each` writes without reading.
template <class T>
struct WriteOnly {
  T* data;
};

template <class T>
WriteOnly<T> write_only(T* data) {
  return {data};
}

/// One of the arrays of `each`.
template <class T, bool Reads, bool Writes>
struct Stream {
  using Element = std::remove_const_t<T>;
  T* data;

  Vec<Element> read(std::size_t at) const { return Reads ? load(data + at) : Vec<Element>{}; }

  void write(std::size_t at, Vec<Element> vector) const {
    if constexpr (Writes) {
      store(data + at, vector);
    }
  }
};

template <class T>
Stream<T, true, !std::is_const_v<T>> stream_of(T* data) {
  return {data};
}

template <class T>
Stream<T, false, true> stream_of(WriteOnly<T> array) {
  return {array.data};
}

/// Stands in for the last, partial vector of a stream while it lives.
template <class T, bool Reads, bool Writes>
class PaddedTail {
 public:
  PaddedTail(Stream<T, Reads, Writes> whole, std::size_t begin, std::size_t count)
      : home_(whole.data + begin), count_(count) {
    if constexpr (Reads) {
      std::copy_n(home_, count_, copy_.data());
    }
  }
  PaddedTail(const PaddedTail&) = delete;
  PaddedTail& operator=(const PaddedTail&) = delete;
  ~PaddedTail() {
    if constexpr (Writes) {
      std::copy_n(copy_.data(), count_, home_);
    }
  }

  Stream<T, Reads, Writes> stream() { return {copy_.data()}; }

 private:
  T* home_;
  std::size_t count_;
  std::array<std::remove_const_t<T>, lanes<std::remove_const_t<T>>> copy_{};
};

template <std::size_t Step, class Body, class... Streams>
[[LOCKSTEP_DETAIL_ONE_COPY, gnu::flatten]] void each_vector(std::size_t count, const Body& shared,
                                                            Streams... streams) {
  const Body body = shared;  // No store can alias a local copy, so its captures stay in registers.
#pragma GCC unroll 1
  for (std::size_t at = 0; at < count; at += Step) {
    [&](auto... vectors) {
      body(vectors...);
      (streams.write(at, vectors), ...);
    }(streams.read(at)...);
  }
}

/// Calls `body(Vec<T>&...)` along arrays of `count` elements. A `const T*` is read, a `T*` is read
/// and written back, and a `write_only(T*)` is only written; an output may be one of the inputs.
/// The tail is padded with zeros and runs through the same machine code as the rest, so whatever
/// the compiler fuses, an element's bits do not depend on where its array begins or ends.
template <class Body, class First, class... Others>
void each(std::size_t count, const Body& body, First first, Others... others) {
  constexpr std::size_t step = lanes<typename decltype(stream_of(first))::Element>;
  const std::size_t tail = count % step;
  const std::size_t whole = count - tail;
  each_vector<step>(whole, body, stream_of(first), stream_of(others)...);
  if (tail != 0) {
    each_vector<step>(step, body, PaddedTail(stream_of(first), whole, tail).stream(),
                      PaddedTail(stream_of(others), whole, tail).stream()...);
  }
}

/// The place of one vector in a row. The row's last may be `Partial`, with `count` lanes in use.
template <class T, bool Partial>
struct Place {
  std::size_t index;
  std::size_t count;

  Vec<T> read(const T* row, T padding = 0) const {
    return Partial ? load(row + index, count, padding) : load(row + index);
  }

  void write(T* row, Vec<T> vector) const {
    Partial ? store(row + index, vector, count) : store(row + index, vector);
  }
};

/// Calls `visit(Place)` for each vector of a row. It is inlined, so it suits short rows and sums;
/// an element's bits may depend on the row's width.
template <class T, class Visit>
[[gnu::always_inline, gnu::flatten]] inline void along_row(std::size_t width, Visit&& visit) {
  std::size_t index = 0;
  for (; index + lanes<T> <= width; index += lanes<T>) {
    visit(Place<T, false>{index, lanes<T>});
  }
  if (index < width) {
    visit(Place<T, true>{index, width % lanes<T>});
  }
}

}  // namespace lockstep::detail

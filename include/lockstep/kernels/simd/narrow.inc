// What the instruction sets with vectors of 16 bytes and no masks have in common.

inline constexpr std::size_t vector_bytes = 16;
inline constexpr std::size_t block_bytes = 196608;

using Floats = VectorOf<float, 4>::Type;
using Doubles = VectorOf<double, 2>::Type;

template <class Raw>
LOCKSTEP_DETAIL_INLINE Raw hide(Raw x) {
  return unfused(x);
}

template <class Raw>
LOCKSTEP_DETAIL_INLINE Raw lesser(Raw a, Raw b) {
  return b < a ? b : a;
}

template <class Raw>
LOCKSTEP_DETAIL_INLINE Raw greater(Raw a, Raw b) {
  return b > a ? b : a;
}

template <class T, class Raw>
[[gnu::noinline]] Raw load_few(const T* from, std::size_t count, Raw padding) {
  std::memcpy(&padding, from, std::min(count * sizeof(T), sizeof padding));
  return padding;
}

template <class T, class Raw>
[[gnu::noinline]] void store_few(T* to, std::size_t count, Raw x) {
  std::memcpy(to, &x, std::min(count * sizeof(T), sizeof x));
}

template <class T, class Raw>
inline Raw load_first(const T* from, std::size_t count, Raw padding) {
  if (__builtin_expect(count < vector_bytes / sizeof(T), 0)) {
    return load_few(from, count, padding);
  }
  std::memcpy(&padding, from, sizeof padding);
  return padding;
}

template <class T, class Raw>
inline void store_first(T* to, std::size_t count, Raw x) {
  if (__builtin_expect(count < vector_bytes / sizeof(T), 0)) {
    store_few(to, count, x);
  } else {
    std::memcpy(to, &x, sizeof x);
  }
}

template <class Narrow>
LOCKSTEP_DETAIL_INLINE VectorOf<std::int32_t, 4>::Type widen_lanes(Narrow x) {
  return __builtin_convertvector(x, VectorOf<std::int32_t, 4>::Type);
}

LOCKSTEP_DETAIL_INLINE VectorOf<std::uint8_t, 4>::Type low_bytes(
    VectorOf<std::int32_t, 4>::Type x) {
  return __builtin_convertvector(x, VectorOf<std::uint8_t, 4>::Type);
}

// Between float and the 16-bit floats, front to back, so that it can be done in place. Narrowing
// rounds to the nearest value, ties to even.

using Words = VectorOf<std::uint32_t, lanes<float>>::Type;
using HalfWords = VectorOf<std::uint16_t, lanes<float>>::Type;

/// Moves a float16's exponent to a float's bias.
inline constexpr std::uint32_t rebias = 112U << 23U;

LOCKSTEP_DETAIL_INLINE Words widened(Half half, Words narrow) {
  if (half == Half::bfloat16) {
    return narrow << 16U;
  }
  const Words size = (narrow & 0x7fffU) << 13U;
  const Floats subnormal = __builtin_bit_cast(Floats, size + (113U << 23U)) - 0x1p-14F;
  const Words normal = size >= (31U << 23U) ? size + 2 * rebias : size + rebias;
  return (size < (1U << 23U) ? __builtin_bit_cast(Words, subnormal) : normal) |
         ((narrow & 0x8000U) << 16U);
}

LOCKSTEP_DETAIL_INLINE Words narrowed(Half half, Words wide) {
  const Words sign = (wide >> 16U) & 0x8000U;
  const Words size = wide & 0x7fffffffU;
  if (half == Half::bfloat16) {
    return size > 0x7f800000U ? sign | 0x7fc0U : (wide + 0x7fffU + ((wide >> 16U) & 1U)) >> 16U;
  }
  // The last place of a float between 0.5 and 1 is that of a subnormal float16.
  const Words subnormal =
      __builtin_bit_cast(Words, __builtin_bit_cast(Floats, size) + 0.5F) - (126U << 23U);
  const Words normal = (size - rebias + 0xfffU + ((size >> 13U) & 1U)) >> 13U;
  const Words finite = (size < (113U << 23U) ? subnormal : normal) | sign;
  const Words beyond = size > 0x7f800000U ? sign | 0x7e00U : sign | 0x7c00U;
  return size < (143U << 23U) ? finite : beyond;
}

inline void widen(Half half, const void* from, void* floats, std::size_t count) {
  const auto* source = static_cast<const char*>(from);
  auto* target = static_cast<char*>(floats);
  for (; count >= lanes<float>; count -= lanes<float>) {
    HalfWords in;
    std::memcpy(&in, source, sizeof in);
    const Words out = widened(half, __builtin_convertvector(in, Words));
    std::memcpy(target, &out, sizeof out);
    source += sizeof in;
    target += sizeof out;
  }
  if (count != 0) {
    HalfWords in{};
    std::memcpy(&in, source, count * 2);
    const Words out = widened(half, __builtin_convertvector(in, Words));
    std::memcpy(target, &out, count * 4);
  }
}

inline void narrow(Half half, const void* floats, void* to, std::size_t count) {
  const auto* source = static_cast<const char*>(floats);
  auto* target = static_cast<char*>(to);
  for (; count >= lanes<float>; count -= lanes<float>) {
    Words in;
    std::memcpy(&in, source, sizeof in);
    const HalfWords out = __builtin_convertvector(narrowed(half, in), HalfWords);
    std::memcpy(target, &out, sizeof out);
    source += sizeof in;
    target += sizeof out;
  }
  if (count != 0) {
    Words in{};
    std::memcpy(&in, source, count * 4);
    const HalfWords out = __builtin_convertvector(narrowed(half, in), HalfWords);
    std::memcpy(target, &out, count * 2);
  }
}

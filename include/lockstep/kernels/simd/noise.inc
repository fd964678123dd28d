// Random numbers a vector at a time. Element numbers are hashed in 32-bit lanes, since few CPUs can
// multiply 64-bit ones.

template <class T>
struct RandomWords {
  using Bits = typename VectorOf<std::uint32_t, lanes<T>>::Type;
  using Draws = typename VectorOf<std::int32_t, lanes<T>>::Type;

  /// Uniform in [0, 2^31), for the elements from `first` on.
  LOCKSTEP_DETAIL_INLINE static Draws at(std::uint64_t key, std::uint64_t first) {
    constexpr std::uint32_t counting[16]{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    Bits low;
    std::memcpy(&low, counting, sizeof low);
    low += static_cast<std::uint32_t>(first);
    const auto carry = __builtin_bit_cast(Bits, low < static_cast<std::uint32_t>(first));  // -1
    const Bits high = static_cast<std::uint32_t>((first >> 32U) + (key >> 32U)) - carry;
    return __builtin_bit_cast(Draws, mix(mix(low + static_cast<std::uint32_t>(key)) ^ high) >> 1U);
  }

  /// The MurmurHash3 finaliser.
  LOCKSTEP_DETAIL_INLINE static Bits mix(Bits bits) {
    bits = (bits ^ (bits >> 16U)) * 0x85ebca6bU;
    bits = (bits ^ (bits >> 13U)) * 0xc2b2ae35U;
    return bits ^ (bits >> 16U);
  }
};

template <class T>
[[gnu::noinline]] void drop(const DropoutMask& mask, std::size_t count, const T* input, T* output) {
  const std::uint64_t key = mask.key.bits(0);
  const std::uint64_t first = mask.first;
  const auto last_dropped = static_cast<std::int32_t>(mask.probability * 0x1p31 - 1);
  const T gain = mask.probability < 1 ? static_cast<T>(1 / (1 - mask.probability)) : 0;
  for (Place<T> at(count); at; ++at) {
    const auto kept = (RandomWords<T>::at(key, first + at.index) > last_dropped) & 1;
    at.write(output, at.read(input) * (Vec<T>(__builtin_convertvector(kept, Raw<T>)) * gain));
  }
}

LOCKSTEP_DETAIL_INLINE Vec<float> uniform(std::uint64_t key, std::uint64_t first) {
  return Vec<float>(__builtin_convertvector(RandomWords<float>::at(key, first) >> 7, Floats)) *
         0x1p-24F;
}

/// Rounds the count up to whole vectors. Normal draws come from the Box-Muller transform.
[[gnu::noinline]] inline void draw_floats(bool normal, Random key, Range elements, float* draws) {
  const std::uint64_t radii = key.bits(0);
  const std::uint64_t angles = key.fork(1).bits(0);
  for (std::size_t element = elements.begin; element < elements.end; element += lanes<float>) {
    Vec<float> x = uniform(radii, element);
    if (normal) {
      const Wave<float> wave(uniform(angles, element) * std::numbers::pi_v<float>);
      x = sqrt(abs(log(-x + 1) * 2)) * wave.cos;
    }
    store(draws + (element - elements.begin), x);
  }
}

/// The draws are made in float, so both dtypes start alike.
template <class T>
void draw(const Distribution& distribution, Random key, Range elements, T* values) {
  constexpr std::size_t together = 1024;
  const auto scale = static_cast<T>(distribution.scale);
  const auto shift = static_cast<T>(distribution.shift);
  alignas(64) float draws[together];
  for (std::size_t begin = elements.begin; begin < elements.end; begin += together) {
    const Range window{begin, std::min(begin + together, elements.end)};
    draw_floats(distribution.normal, key, window, draws);
    for (Place<T> at(window.size()); at; ++at) {
      at.write(values + (begin - elements.begin), fma(load_as<T>(draws + at.index), scale, shift));
    }
  }
}

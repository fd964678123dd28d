// Rounds the factors of an integer product. Each lane holds one line, which is a row of a or a
// column of b, so nothing is added across lanes. The input is [depth, lanes] floats. The output has
// a word for each lane: two int16 or four int8 that follow each other along the line.

inline constexpr std::size_t block_words = code_block / 4;

LOCKSTEP_DETAIL_INLINE Vec<float> line_at(const float* lines, std::size_t index) {
  return load(lines + index * lanes<float>);
}

/// The nearest integers, in the low bits of each lane.
LOCKSTEP_DETAIL_INLINE Words rounded(Vec<float> x, Vec<float> stretch) {
  return __builtin_bit_cast(Words, fma(x, stretch, rounder).raw);
}

LOCKSTEP_DETAIL_INLINE void store_words(float* to, Words words) {
  std::memcpy(to, &words, sizeof words);
}

/// The largest value of each line, and bounds on its Euclidean norm.
struct LineSizes {
  Vec<float> most;
  Vec<float> squares[2];  ///< Of the values in the low 16 bits of words of bytes, and in the high.

  LOCKSTEP_DETAIL_INLINE LineSizes(const float* lines, std::size_t depth) {
    Vec<float> maxima[4] = {0, 0, 0, 0};
    Vec<float> sums[4] = {0, 0, 0, 0};
    for (std::size_t index = 0; index < depth; index += 4) {
#pragma GCC unroll 4
      for (std::size_t part = 0; part < 4; ++part) {
        const Vec<float> x = line_at(lines, index + part);
        maxima[part] = max(maxima[part], abs(x));
        sums[part] = fma(x, x, sums[part]);
      }
    }
    most = max(max(max(maxima[0], maxima[1]), max(maxima[2], maxima[3])), least_reach);
    squares[0] = sums[0] + sums[1];
    squares[1] = sums[2] + sums[3];
  }

  /// The least scale that brings each value within `most_value`, and the root of `sum`, which is of
  /// `count` squares, within `most_norm`. It is NaN for a line that is not finite.
  LOCKSTEP_DETAIL_INLINE Vec<float> scale(Vec<float> sum, std::size_t count, float most_norm,
                                          float most_value) const {
    const Quads squares_hold = (Vec<float>(1e-15F) < most) & (most < 1e15F);
    const Vec<float> for_norm =
        select(squares_hold, sqrt(sum) * (1 / most_norm),
               most * (sqrt(Vec<float>(static_cast<float>(count))) / most_norm));
    const Quads finite = (most < infinity<float>)&(Vec<float>(0) <= squares[0] + squares[1]);
    return select(finite, max(for_norm, most * (1 / most_value)),
                  std::numeric_limits<float>::quiet_NaN());
  }
};

/// Rounds to int16, and returns the scales. They bring each line's Euclidean norm below the root of
/// 2^31, so by the Cauchy-Schwarz inequality the dot product of any two fits 32 bits. That leaves
/// more bits than a bound on each value could: up to 15 for an outlier.
[[gnu::noinline]] inline Floats round_to_int16(const float* lines, std::size_t depth, float* to,
                                               std::size_t stride) {
  const LineSizes sizes(lines, depth);
  // The root of 2^31 is 46340, and rounding adds at most half the root of the depth.
  const Vec<float> scale = sizes.scale(sizes.squares[0] + sizes.squares[1], depth, 46000, 32000);
  const Vec<float> stretch = Vec<float>(1) / scale;
#pragma GCC unroll 2
  for (std::size_t index = 0; index < depth; index += 2, to += stride) {
    store_words(to, (rounded(line_at(lines, index), stretch) & 0xffffU) |
                        (rounded(line_at(lines, index + 1), stretch) << 16U));
  }
  return scale.raw;
}

/// Four values of each line as bytes. `sums` gain the first two and the last two in their low bits.
LOCKSTEP_DETAIL_INLINE Words round_four(const float* lines, Vec<float> stretch, Words (&sums)[2]) {
  Words word{};
#pragma GCC unroll 4
  for (unsigned byte = 0; byte < 4; ++byte) {
    const Words code = rounded(line_at(lines, byte), stretch);
    word |= (code & 255U) << (8 * byte);
    sums[byte / 2] += code;
  }
  return word;
}

/// -128 times the sum of a block's codes, each of which came with the bits of `rounder`.
LOCKSTEP_DETAIL_INLINE Words offset_of(const Words (&sums)[2]) {
  constexpr auto rounders = std::uint32_t{code_block} * __builtin_bit_cast(std::uint32_t, rounder);
  return (rounders - sums[0] - sums[1]) << 7U;
}

/// Rounds a block of rows of a for a product with q8 or q4, and writes its offset, its words and
/// its scale. Those weights may be any bytes, and have 128 added, which the offset cancels. The
/// four activations that meet in 16 bits are scaled so that neither their positive ones nor their
/// negative ones add up to more than 128.
[[gnu::noinline]] inline void round_for_codes(const float* block, float* to) {
  Vec<float> most = least_reach;
  Vec<float> zeros = 0;
#pragma GCC unroll 2
  for (std::size_t group = 0; group < block_words; ++group) {
    const float* const first = block + (group / 2 * 8 + group % 2 * 2) * lanes<float>;
    const Vec<float> x[4] = {line_at(first, 0), line_at(first, 1), line_at(first, 4),
                             line_at(first, 5)};
    const Vec<float> twice =
        ((abs(x[0]) + abs(x[1])) + (abs(x[2]) + abs(x[3]))) + abs((x[0] + x[1]) + (x[2] + x[3]));
    most = max(most, twice);
    zeros = zeros + twice * 0;
  }
  constexpr float reach = 2 * 126;  // Rounding may add 2.
  const Vec<float> stretch = Vec<float>(reach) / most;
  Words sums[2] = {};
  for (std::size_t word = 0; word < block_words; ++word) {
    store_words(to + (1 + word) * lanes<float>,
                round_four(block + 4 * word * lanes<float>, stretch, sums));
  }
  store_words(to, offset_of(sums));
  store(to + (1 + block_words) * lanes<float>, most * (1 / reach) + zeros);
}

/// Multiplies eight values of each line, `Step` apart, by a Hadamard matrix.
template <std::size_t Step>
LOCKSTEP_DETAIL_INLINE void rotate_eight(float* first) {
  Vec<float> x[8];
#pragma GCC unroll 8
  for (std::size_t index = 0; index < 8; ++index) {
    x[index] = line_at(first, index * Step);
  }
#pragma GCC unroll 12
  for (std::size_t butterfly = 0; butterfly < 12; ++butterfly) {
    const std::size_t run = std::size_t{1} << (butterfly / 4);
    const std::size_t low = butterfly % 4 / run * 2 * run + butterfly % run;
    const Vec<float> sum = x[low] + x[low + run];
    x[low + run] = x[low] - x[low + run];
    x[low] = sum;
  }
#pragma GCC unroll 8
  for (std::size_t index = 0; index < 8; ++index) {
    store(first + index * Step * lanes<float>, x[index]);
  }
}

/// Rounds a block of either factor to int8, in the form of `round_for_codes` if it is the left one.
/// The right one has no offset, and its bytes are as `keeps_offset` wants them.
///
/// The block is first multiplied by a Hadamard matrix, which spreads an outlier over all of it.
/// Doing so to both factors only multiplies their product by `code_block`. As for int16, the scale
/// bounds a norm: that of the 32 values which meet in 16 bits, by the root of 2^15.
template <bool Left>
[[gnu::noinline]] void round_to_int8(float* block, float* to, DotProducts dots) {
  constexpr std::size_t stride = Left ? lanes<float> : panel_width<float>;
  for (std::size_t part = 0; part < 8; ++part) {
    rotate_eight<1>(block + 8 * part * lanes<float>);
  }
  for (std::size_t part = 0; part < 8; ++part) {
    rotate_eight<8>(block + part * lanes<float>);
  }
  LineSizes sizes(block, code_block);
  // Two neighbours' products with unsigned bytes must fit 16 bits too.
  for (std::size_t index = 0; Left && index < code_block; index += 2) {
    sizes.most = max(sizes.most, abs(line_at(block, index) + line_at(block, index + 1)));
  }
  // The root of 2^15 is 181, and rounding adds at most 3. This limit is 31 times the root of 32, so
  // a lone outlier becomes 31 in each place, with no error.
  const Vec<float> scale =
      sizes.scale(max(sizes.squares[0], sizes.squares[1]), code_block / 2, 175.362F, 127);
  const Vec<float> stretch = Vec<float>(1) / scale;
  Words sums[2] = {};
  float* const words = Left ? to + stride : to;
  for (std::size_t word = 0; word < block_words; ++word) {
    const Words bytes = round_four(block + 4 * word * lanes<float>, stretch, sums);
    store_words(words + word * stride, Left || !keeps_offset ? bytes : bytes ^ 0x80808080U);
  }
  if (Left) {  // Without dot products a lane's sum is two int16, and each has its own offset.
    store_words(to, dots != DotProducts::none ? offset_of(sums)
                                              : ((-sums[0] << 7U) & 0xffffU) | (-sums[1] << 23U));
  }
  store(words + block_words * stride, Left ? scale : scale * (1.0F / code_block));
}

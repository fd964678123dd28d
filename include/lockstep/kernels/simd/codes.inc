// Between floats and the integer codes of `args/packed.hpp`.

using Quads = Integers<float>;  // Four bytes, or the sum of their products, in each lane.
using LaneBytes = VectorOf<std::uint8_t, lanes<float>>::Type;
using Sixteen = VectorOf<std::uint8_t, 16>::Type;

/// Adding this rounds a small float to an integer, which is then in the low bits of the sum.
inline constexpr float rounder = 12582912;
/// Keeps the reciprocal of a scale finite.
inline constexpr float least_reach = 1e-30F;

LOCKSTEP_DETAIL_INLINE float row_scale(const std::uint8_t* row) {
  float scale = 0;
  std::memcpy(&scale, row, sizeof scale);
  return scale;
}

LOCKSTEP_DETAIL_INLINE void store_low_bytes(void* to, Quads values) {
  const LaneBytes bytes = low_bytes(values);
  std::memcpy(to, &bytes, sizeof bytes);
}

LOCKSTEP_DETAIL_INLINE Quads load_bytes(const std::uint8_t* from) {
  LaneBytes bytes;
  std::memcpy(&bytes, from, sizeof bytes);
  return widen_lanes(bytes);
}

/// The vector at `index` of a row of `count`, with zeros past its end.
LOCKSTEP_DETAIL_INLINE Vec<float> read_padded(const float* row, std::size_t index,
                                              std::size_t count) {
  return index < count ? Place<float>(Range{index, count}).read(row) : Vec<float>(0);
}

/// Chooses the table for a group of weights, in units of the row's scale, that has the least
/// squared error of a few that nearly span them. Writes their codes, and returns its number.
inline std::uint8_t code_group_of_q4(const float* group, std::uint8_t* nibbles) {
  Vec<float> highest = 0;
  Vec<float> lowest = 0;
  for (Place<float> at(code_group); at; ++at) {
    highest = max(highest, at.read(group));
    lowest = max(lowest, -at.read(group));
  }
  const bool negated = max_lanes(highest) > max_lanes(lowest);
  const float reach = std::min(max_lanes(negated ? highest : lowest), 127.0F);
  const Vec<float> sign = negated ? -1.0F : 1.0F;
  std::size_t best = 0;
  float least = infinity<float>;
  for (const float stretch : {0.92F, 0.98F, 1.04F, 1.1F}) {
    // NOLINTBEGIN(bugprone-incorrect-roundings): it is not negative, and lround is not inlined.
    const std::size_t size =
        std::min<std::size_t>(static_cast<std::size_t>(unfused(reach * stretch) + 0.5F), 127);
    // NOLINTEND(bugprone-incorrect-roundings)
    Sum<float> squares{};
    for (Place<float> at(code_group); at; ++at) {
      const Vec<float> x = at.read(group) * sign;
      Vec<float> error = abs(x - level_tables.levels[size][0]);
#pragma GCC unroll 15
      for (std::size_t code = 1; code < 16; ++code) {
        error = min(error, abs(x - level_tables.levels[size][code]));
      }
      squares.add(error, error);
    }
    if (const float total = squares.total(); total < least) {
      least = total;
      best = size;
    }
  }
  Sixteen halves[2];
  for (Place<float> at(code_group); at; ++at) {
    const Vec<float> x = at.read(group) * sign;
    Quads codes{};
#pragma GCC unroll 15
    for (std::size_t code = 1; code < 16; ++code) {
      codes -= Vec<float>(level_tables.bounds[best][code]) < x;
    }
    store_low_bytes(reinterpret_cast<std::uint8_t*>(halves) + at.index, codes);
  }
  const Sixteen both = halves[0] | (halves[1] << 4U);
  std::memcpy(nibbles, &both, sizeof both);
  return static_cast<std::uint8_t>(best + (negated ? 128 : 0));
}

/// One row of q8 or q4. If a value is not finite, its scale is NaN.
inline void encode_row(const Packing& packing, const float* values, std::uint8_t* row) {
  Vec<float> reach = least_reach;
  Vec<float> zeros = 0;
  for (Place<float> at(packing.columns); at; ++at) {
    reach = max(reach, abs(at.read(values)));
    zeros = zeros + at.read(values) * 0;
  }
  const bool finite = fold_lanes<false>(zeros) == 0;
  const float scale = finite ? max_lanes(reach) / 127 : std::numeric_limits<float>::quiet_NaN();
  std::memset(row, 0, packing.row_bytes());
  std::memcpy(row, &scale, sizeof scale);
  std::uint8_t* const codes = row + packing.first_code();
  const Vec<float> stretch = 1 / scale;
  for (std::size_t first = 0; finite && first < packing.padded(); first += code_group) {
    float group[code_group];
    for (std::size_t index = 0; index < code_group; index += lanes<float>) {
      const Vec<float> x = read_padded(values, first + index, packing.columns) * stretch;
      if (packing.type == BaseType::q8) {
        store_low_bytes(codes + first + index, (x + (rounder + 128)).bits());
      }
      store(group + index, x);
    }
    if (packing.type == BaseType::q4) {
      row[4 + first / code_group] = code_group_of_q4(group, codes + first / 2);
    }
  }
}

/// Finds the q8 bytes of a matrix of either type.
struct CodeReader {
  const std::uint8_t* data;
  std::size_t rows;
  std::size_t row_bytes;
  std::size_t first_code;
  bool expands;

  explicit CodeReader(const PackedMatrix& matrix)
      : data(matrix.data),
        rows(matrix.packing.rows),
        row_bytes(matrix.packing.row_bytes()),
        first_code(matrix.packing.first_code()),
        expands(matrix.packing.type == BaseType::q4) {}

  /// Past the last row, that one is read again.
  LOCKSTEP_DETAIL_INLINE const std::uint8_t* row(std::size_t index) const {
    return data + (index < rows ? index : rows - 1) * row_bytes;
  }

  /// The bytes of some blocks of a row: where they lie, or for q4 expanded into `spare`.
  LOCKSTEP_DETAIL_INLINE const std::uint8_t* codes(std::size_t index, Range blocks,
                                                   std::uint8_t* spare) const {
    const std::uint8_t* const start = row(index);
    if (!expands) {
      return start + first_code + blocks.begin * code_block;
    }
    const std::uint8_t* const nibbles = start + first_code;
    std::uint8_t* to = spare;
    for (std::size_t group = 2 * blocks.begin; group < 2 * blocks.end; ++group, to += code_group) {
      Sixteen table;
      Sixteen both;
      std::memcpy(&table, level_tables.bytes[start[4 + group]], sizeof table);
      std::memcpy(&both, nibbles + group * sizeof both, sizeof both);
      const Sixteen low = look_up(table, both & 15U);
      const Sixteen high = look_up(table, both >> 4U);
      std::memcpy(to, &low, sizeof low);
      std::memcpy(to + sizeof low, &high, sizeof high);
    }
    return spare;
  }
};

inline void decode_row(const PackedMatrix& matrix, std::size_t index, float* values) {
  const CodeReader reader(matrix);
  const Vec<float> scale = row_scale(reader.row(index));
  const std::size_t columns = matrix.packing.columns;
  std::uint8_t spare[code_block];
  for (std::size_t block = 0, first = 0; first < columns; ++block, first += code_block) {
    const std::uint8_t* const codes = reader.codes(index, {block, block + 1}, spare);
    for (Place<float> at(std::min(code_block, columns - first)); at; ++at) {
      const Quads levels = load_bytes(codes + at.index) - 128;
      at.write(values + first, Vec<float>(__builtin_convertvector(levels, Floats)) * scale);
    }
  }
}

// Sums along arrays.

/// Short blocks are totalled in double, so the error stays small.
template <class T>
double sum(const T* values, std::size_t count) {
  double total = 0;
  for (std::size_t begin = 0; begin < count; begin += 1024) {
    Sum<T> block{};
    for (Place<T> at(Range{begin, std::min(begin + 1024, count)}); at; ++at) {
      block.add(at.read(values));
    }
    total += block.total();
  }
  return total;
}

template <class T>
[[gnu::noinline]] T dot(std::size_t count, const T* left, const T* right) {
  Sum<T> products{};
  for (Place<T> at(count); at; ++at) {
    products.add(at.read(left), at.read(right));
  }
  return products.total();
}

template <class T>
void add_rows(std::size_t rows, std::size_t columns, Strided<const T> matrix, T* sums) {
  std::size_t row = 0;
  for (; row + 4 <= rows; row += 4) {
    for (Place<T> at(columns); at; ++at) {
      const Vec<T> upper = at.read(matrix.row(row)) + at.read(matrix.row(row + 1));
      const Vec<T> lower = at.read(matrix.row(row + 2)) + at.read(matrix.row(row + 3));
      at.write(sums, at.read(sums) + (upper + lower));
    }
  }
  for (; row < rows; ++row) {
    for (Place<T> at(columns); at; ++at) {
      at.write(sums, at.read(sums) + at.read(matrix.row(row)));
    }
  }
}

/// A power of two that is at least twice `bound`; or 0, since subnormal numbers are on one grid.
inline double grid_above(double bound) {
  const auto exponent = __builtin_bit_cast(std::uint64_t, bound) >> 52U;
  return exponent == 0 ? 0 : __builtin_bit_cast(double, (exponent + 2) << 52U);
}

/// Adds most of each term to `sum`, leaves the rest in `rest`, and returns its total magnitude.
/// The terms' magnitudes total about `bound`. Adding and subtracting a power of two above that
/// rounds each term to a common grid, on which ordinary addition is exact in any order.
template <class T>
[[gnu::noinline]] double extract(const T* terms, double* rest, std::size_t count, double bound,
                                 ExactDigits& sum) {
  const double grid = grid_above(bound);
  Vec<double> total = 0;
  Vec<double> left = 0;
  for (std::size_t index = 0; index < count; index += lanes<double>) {
    const Vec<double> term = load_as<double>(terms + index);
    const Vec<double> rounded = (term + grid) - grid;
    total = total + rounded;
    left = left + abs(term - rounded);
    store(rest + index, term - rounded);
  }
  sum.add(fold_lanes<false>(total));
  return fold_lanes<false>(left);
}

/// `extract` and then a plain sum of the rest, in one pass. That sum is exact if no term is under
/// 2^-64 of `bound`, other than 0, for then its at most 1024 terms span fewer than 53 bits.
inline void extract_once(const float* terms, std::size_t count, double bound, ExactDigits& sum) {
  const double grid = grid_above(bound);
  Vec<double> totals[2]{grid, grid};
  Vec<double> rests[2]{0.0, 0.0};
  for (std::size_t index = 0; index < count; index += lanes<float>) {
#pragma GCC unroll 2
    for (std::size_t half = 0; half < 2; ++half) {
      const Vec<double> term = load_as<double>(terms + index + half * lanes<double>);
      const Vec<double> total = totals[half] + term;
      rests[half] = rests[half] + (term - (total - totals[half]));
      totals[half] = total;
    }
  }
  sum.add(fold_lanes<false>((totals[0] - grid) + (totals[1] - grid)));
  sum.add(fold_lanes<false>(rests[0] + rests[1]));
}

/// Adds the square of each value times `factor`. Both products are rounded to `T`.
template <class T>
void add_squares(const T* values, std::size_t count, T factor, ExactDigits& sum) {
  constexpr std::size_t block = 1024;
  alignas(64) T squares[block];
  alignas(64) double rest[block];
  for (std::size_t begin = 0; begin < count; begin += block) {
    const std::size_t size = std::min(block, count - begin);
    Vec<T> bounds = 0;
    Vec<T> least = infinity<T>;
    for (Place<T> at(size); at; ++at) {
      const Vec<T> value = at.read(values + begin) * factor;
      const Vec<T> square = value * value;
      store(squares + at.index, square);
      bounds = bounds + square;
      // Subtracting 1 from the bits of 0 gives a NaN, so `min` ignores zeros.
      least = min(least, from_bits<T>(square.bits() - 1));
    }
    double bound = fold_lanes<false>(bounds);
    if (!(bound < 0x1p1000)) {
      for (std::size_t index = 0; index < size; ++index) {
        sum.add(squares[index]);
      }
      continue;
    }
    if constexpr (std::is_same_v<T, float>) {
      if (-max_lanes(-least) >= bound * 0x1p-64) {
        extract_once(squares, size, bound, sum);
        continue;
      }
    }
    for (bound = extract(squares, rest, size, bound, sum); bound != 0;) {
      bound = extract(rest, rest, size, bound, sum);
    }
  }
}

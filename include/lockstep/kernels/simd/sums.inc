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

/// Adds most of each term to `sum`, leaves the rest in `rest`, and returns its total magnitude.
/// The terms' magnitudes total about `bound`. Adding and subtracting a power of two above that
/// rounds each term to a common grid, on which ordinary addition is exact in any order.
template <class T>
[[gnu::noinline]] double extract(const T* terms, double* rest, std::size_t count, double bound,
                                 ExactDigits& sum) {
  const auto exponent = __builtin_bit_cast(std::uint64_t, bound) >> 52U;
  // Subnormal numbers are on one grid already.
  const double grid = exponent == 0 ? 0 : __builtin_bit_cast(double, (exponent + 2) << 52U);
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

/// Adds the square of each value times `factor`. Both products are rounded to `T`.
template <class T>
void add_squares(const T* values, std::size_t count, T factor, ExactDigits& sum) {
  constexpr std::size_t block = 1024;
  alignas(64) T squares[block];
  alignas(64) double rest[block];
  for (std::size_t begin = 0; begin < count; begin += block) {
    const std::size_t size = std::min(block, count - begin);
    Vec<T> bounds = 0;
    for (Place<T> at(size); at; ++at) {
      const Vec<T> value = at.read(values + begin) * factor;
      store(squares + at.index, value * value);
      bounds = bounds + value * value;
    }
    double bound = fold_lanes<false>(bounds);
    if (!(bound < 0x1p1000)) {
      for (std::size_t index = 0; index < size; ++index) {
        sum.add(squares[index]);
      }
      continue;
    }
    // Two passes nearly always leave nothing.
    for (bound = extract(squares, rest, size, bound, sum); bound != 0;) {
      bound = extract(rest, rest, size, bound, sum);
    }
  }
}

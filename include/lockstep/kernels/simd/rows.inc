// Kernels that work along rows: the norms, softmax, cross-entropy and rotary positions.

/// A row is normalised as (x - mean) * gain. Measuring one is a long chain of dependent steps, so a
/// few are measured together for the processor to overlap.
template <class T>
struct RowStatistics {
  static constexpr std::size_t together = 8;
  T means[together];
  T gains[together];

  [[gnu::noinline]] RowStatistics(const Normalization<T>& norm, std::size_t first,
                                  std::size_t rows) {
    const std::size_t width = norm.width;
    const Strided<const T> x{norm.input + first * width, width};
    for (std::size_t row = 0; row < rows; ++row) {
      Sum<T> values{};
      for (Place<T> at(norm.centred ? width : 0); at; ++at) {
        values.add(at.read(x.row(row)));
      }
      means[row] = values.total() / static_cast<T>(width);
    }
    for (std::size_t row = 0; row < rows; ++row) {
      Sum<T> squares{};
      for (Place<T> at(width); at; ++at) {
        const Vec<T> deviation = at.read(x.row(row), means[row]) - means[row];
        squares.add(deviation, deviation);
      }
      const T variance = unfused(squares.total() / static_cast<T>(width));
      gains[row] = 1 / std::sqrt(variance + static_cast<T>(norm.epsilon));
    }
  }
};

template <class T>
void normalize(const Normalization<T>& shared, Range rows, T* output) {
  const Normalization<T> norm = shared;
  for (std::size_t first = rows.begin; first < rows.end; first += RowStatistics<T>::together) {
    const std::size_t count = std::min(RowStatistics<T>::together, rows.end - first);
    const RowStatistics<T> statistics(shared, first, count);
    for (std::size_t row = 0; row < count; ++row) {
      const std::size_t start = (first + row) * norm.width;
      const T mean = statistics.means[row];
      const T gain = statistics.gains[row];
      for (Place<T> at(norm.width); at; ++at) {
        const Vec<T> bias = norm.bias != nullptr ? at.read(norm.bias) : Vec<T>(0);
        const Vec<T> n = (at.read(norm.input + start) - mean) * gain;
        at.write(output + start, fma(n, at.read(norm.weight), bias));
      }
    }
  }
}

/// With n the normalised row and g = dy * weight, dx = gain * (g - mean(g) - n * mean(g * n)).
template <class T>
void normalize_backward(const Normalization<T>& shared, Range rows,
                        const NormGradient<T>& gradients) {
  const Normalization<T> norm = shared;
  const NormGradient<T> gradient = gradients;
  fill<T>(gradient.weight, gradient.weight != nullptr ? norm.width : 0, 0);
  fill<T>(gradient.bias, gradient.bias != nullptr ? norm.width : 0, 0);
  for (std::size_t first = rows.begin; first < rows.end; first += RowStatistics<T>::together) {
    const std::size_t count = std::min(RowStatistics<T>::together, rows.end - first);
    const RowStatistics<T> statistics(shared, first, count);
    for (std::size_t row = 0; row < count; ++row) {
      const std::size_t start = (first + row) * norm.width;
      const T* const x = norm.input + start;
      const T* const dy = gradient.output + start;
      const T mean = statistics.means[row];
      const T gain = statistics.gains[row];
      Sum<T> plain{};
      Sum<T> weighted{};
      for (Place<T> at(norm.width); at; ++at) {
        const Vec<T> n = (at.read(x, mean) - mean) * gain;
        const Vec<T> upstream = at.read(dy);
        const Vec<T> g = upstream * at.read(norm.weight);
        plain.add(g);
        weighted.add(g, n);
        if (gradient.weight != nullptr) {
          at.write(gradient.weight, fma(upstream, n, at.read(gradient.weight)));
        }
        if (gradient.bias != nullptr) {
          at.write(gradient.bias, upstream + at.read(gradient.bias));
        }
      }
      const T shift = norm.centred ? plain.total() / static_cast<T>(norm.width) : 0;
      const T tilt = weighted.total() / static_cast<T>(norm.width);
      for (Place<T> at(gradient.input != nullptr ? norm.width : 0); at; ++at) {
        T* const dx = gradient.input + start;
        const Vec<T> n = (at.read(x) - mean) * gain;
        const Vec<T> slope = fma(n, -tilt, fma(at.read(dy), at.read(norm.weight), -shift)) * gain;
        at.write(dx, gradient.accumulate ? at.read(dx) + slope : slope);
      }
    }
  }
}

/// It passes over a NaN, which the exponentials then meet.
template <class T>
LOCKSTEP_DETAIL_INLINE T row_max(std::size_t width, const T* x) {
  Vec<T> top = -infinity<T>;
  for (Place<T> at(width); at; ++at) {
    top = max(top, at.read(x, -infinity<T>));
  }
  return max_lanes(top);
}

/// Returns the sum of e^(x - top), and leaves its terms in `terms` unless that is null.
template <class T>
[[gnu::noinline]] T sum_exponentials(std::size_t width, const T* x, T top, T* terms) {
  Sum<T> total{};
  for (Place<T> at(width); at; ++at) {
    const Vec<T> term = exp(at.read(x, -infinity<T>) - top);
    total.add(term);
    if (terms != nullptr) {
      at.write(terms, term);
    }
  }
  return total.total();
}

template <class T>
LOCKSTEP_DETAIL_INLINE void scale_in_place(std::size_t width, T factor, T* x) {
  for (Place<T> at(width); at; ++at) {
    at.write(x, at.read(x) * factor);
  }
}

template <class T>
void softmax(bool logarithm, std::size_t rows, std::size_t width, const T* x, T* y) {
  for (std::size_t row = 0; row < rows; ++row, x += width, y += width) {
    const T top = row_max(width, x);
    T total = sum_exponentials(width, x, top, logarithm ? nullptr : y);
    if (!logarithm) {
      scale_in_place(width, 1 / total, y);
      continue;
    }
    apply(FunctionTag<Function::log>{}, 0, 1, &total, &total);
    for (Place<T> at(width); at; ++at) {
      at.write(y, at.read(x) - top - total);
    }
  }
}

template <class T>
void softmax_backward(bool logarithm, std::size_t rows, std::size_t width, const T* y, const T* dy,
                      T* dx) {
  for (std::size_t row = 0; row < rows; ++row, y += width, dy += width, dx += width) {
    const T total = logarithm ? static_cast<T>(sum(dy, width)) : dot(width, y, dy);
    for (Place<T> at(width); at; ++at) {
      const Vec<T> out = at.read(y);
      at.write(dx, logarithm ? fma(exp(out), -total, at.read(dy)) : out * (at.read(dy) - total));
    }
  }
}

template <class T>
void cross_entropy(const CrossEntropy<T>& loss, Range rows, double* losses) {
  constexpr std::size_t together = 16;  // Rows whose logarithms are taken at once.
  for (std::size_t first = rows.begin; first < rows.end; first += together) {
    const std::size_t count = std::min(together, rows.end - first);
    double totals[together];
    for (std::size_t row = first; row < first + count; ++row) {
      const T* const x = loss.logits.row(row);
      T* const dx = loss.gradient.data != nullptr ? loss.gradient.row(row) : nullptr;
      const std::int32_t target = loss.targets[row];
      if (target == loss.ignored) {
        fill<T>(dx, dx != nullptr ? loss.classes : 0, 0);
        losses[row] = 0;
        totals[row - first] = 1;
        continue;
      }
      const T top = row_max(loss.classes, x);
      losses[row] = double{top} - x[target];
      const T total = sum_exponentials(loss.classes, x, top, dx);
      totals[row - first] = total;
      if (dx != nullptr) {
        scale_in_place(loss.classes, 1 / total, dx);
        dx[target] -= 1;
      }
    }
    apply(FunctionTag<Function::log>{}, 0, count, totals, totals);
    combine<double>(Arithmetic::add, count, {losses + first}, {totals}, losses + first);
  }
}

/// Angles are formed in double, since a late position times a frequency needs the digits.
template <class T>
void rotate(const Rotation& shared, Range rows, Strided<const T> input, Strided<T> output) {
  constexpr std::size_t together = 64;
  const Rotation rotation = shared;
  const std::size_t half = rotation.frequencies.size();
  alignas(64) T cosines[together]{};
  alignas(64) T sines[together]{};
  for (std::size_t row = rows.begin; row < rows.end; ++row) {
    const double position = rotation.position_ids != nullptr
                                ? rotation.position_ids[row]
                                : static_cast<double>(row % rotation.positions);
    for (std::size_t first = 0; first < half; first += together) {
      const std::size_t pairs = std::min(together, half - first);
      for (Place<double> at(pairs); at; ++at) {
        const Wave<double> wave(at.read(rotation.frequencies.data() + first) * position);
        store_as(cosines + at.index, wave.cos * rotation.factor);
        store_as(sines + at.index,
                 wave.sin * (rotation.backward ? -rotation.factor : rotation.factor));
      }
      for (std::size_t head = 0; head < rotation.heads; ++head) {
        const T* const from = input.row(row) + head * (2 * half + rotation.unturned) + first;
        T* const to = output.row(row) + head * (2 * half + rotation.unturned) + first;
        for (Place<T> at(pairs); at; ++at) {
          const Vec<T> x = at.read(from);
          const Vec<T> y = at.read(from + half);
          const Vec<T> cos = load(cosines + at.index);
          const Vec<T> sin = load(sines + at.index);
          at.write(to, fma(x, cos, -(y * sin)));
          at.write(to + half, fma(y, cos, x * sin));
        }
      }
    }
  }
}

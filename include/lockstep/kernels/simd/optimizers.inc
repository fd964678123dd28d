// The arithmetic of the update rules. `args/optimizers.hpp` has the formulas.

template <class T>
void sgd(const SgdStep<T>& shared, std::size_t count, T* weights, const T* grads, T* velocity) {
  const SgdStep<T> step = shared;
  for (Place<T> at(count); at; ++at) {
    const Vec<T> weight = at.read(weights);
    Vec<T> direction = fma(weight, step.decay, at.read(grads));
    if (velocity != nullptr) {
      const Vec<T> speed =
          fma(at.read(velocity), step.momentum, direction * step.one_minus_dampening);
      at.write(velocity, speed);
      direction = step.nesterov ? fma(speed, step.momentum, direction) : speed;
    }
    at.write(weights, fma(direction, -step.rate, weight));
  }
}

template <class T>
[[gnu::noinline]] void adam(const AdamStep<T>& shared, std::size_t count, T* weights,
                            const T* grads, T* first, T* second) {
  const AdamStep<T> step = shared;
  for (Place<T> at(count); at; ++at) {
    const Vec<T> weight = at.read(weights);
    const Vec<T> grad = step.decay != 0 ? fma(weight, step.decay, at.read(grads)) : at.read(grads);
    const Vec<T> old_mean = at.read(first);
    const Vec<T> mean = fma(grad - old_mean, step.one_minus_beta1, old_mean);
    const Vec<T> square = fma(grad * step.one_minus_beta2, grad, at.read(second) * step.beta2);
    at.write(first, mean);
    at.write(second, square);
    const Vec<T> direction = mean / fma(sqrt(square), step.unbias, step.eps);
    at.write(weights, fma(direction, -step.rate, weight * step.kept));
  }
}

/// A code is linear in the square root of a first moment, and in the fourth root of a second.
template <class T>
[[gnu::noinline]] void decode(bool first, const std::uint8_t* codes, std::size_t count, T scale,
                              T* values) {
  using Bytes = typename VectorOf<std::uint8_t, lanes<T>>::Type;
  using Wider = typename VectorOf<std::uint16_t, lanes<T>>::Type;
  using Whole = typename VectorOf<std::int32_t, lanes<T>>::Type;
  std::uint8_t padded[CodedMoments<T>::block]{};
  std::memcpy(padded, codes, count);
  for (std::size_t index = 0; index < count; index += lanes<T>) {
    Bytes bytes;
    std::memcpy(&bytes, padded + index, sizeof bytes);
    const Whole whole = __builtin_convertvector(__builtin_convertvector(bytes, Wider), Whole);
    const Vec<T> code(__builtin_convertvector(whole, Raw<T>));
    const Vec<T> root = first ? (code - 128) * (T{1} / 127) : code * (T{1} / 255);
    store(values + index, (first ? root * abs(root) : (root * root) * (root * root)) * scale);
  }
}

/// Returns the scale.
template <class T>
[[gnu::noinline]] T encode(bool first, const T* values, const T* dither, std::size_t count,
                           std::uint8_t* codes) {
  using Bytes = typename VectorOf<std::uint8_t, lanes<T>>::Type;
  using Wider = typename VectorOf<std::uint16_t, lanes<T>>::Type;
  using Whole = typename VectorOf<std::int32_t, lanes<T>>::Type;
  Vec<T> largest = 0;
  for (Place<T> at(count); at; ++at) {
    largest = max(largest, abs(at.read(values)));
  }
  const T scale = max_lanes(largest);
  std::uint8_t padded[CodedMoments<T>::block];
  for (Place<T> at(count); at; ++at) {
    const Vec<T> value = at.read(values);
    const Vec<T> root = sqrt(abs(value) / (scale > 0 ? scale : 1));
    Vec<T> code = first ? fma(select(value < 0, -root, root), 127, 128) : sqrt(root) * 255;
    // A second moment never rounds to zero, or the next step would divide by almost nothing.
    code = min(max(Vec<T>(1), code + at.read(dither)), 255);
    const Whole whole = __builtin_convertvector(code.raw, Whole);
    const Bytes bytes = __builtin_convertvector(__builtin_convertvector(whole, Wider), Bytes);
    std::memcpy(padded + at.index, &bytes, sizeof bytes);
  }
  std::memcpy(codes, padded, count);
  return scale;
}

template <class T>
void adam8(const AdamStep<T>& step, std::size_t count, T* weights, const T* grads,
           const CodedMoments<T>& moments) {
  constexpr std::size_t block = CodedMoments<T>::block;
  alignas(64) T first[block];
  alignas(64) T second[block];
  for (std::size_t begin = 0; begin < count; begin += block) {
    const std::size_t size = std::min(block, count - begin);
    T& first_scale = moments.first_scales[begin / block];
    T& second_scale = moments.second_scales[begin / block];
    decode(true, moments.first_codes + begin, size, first_scale, first);
    decode(false, moments.second_codes + begin, size, second_scale, second);
    adam(step, size, weights + begin, grads + begin, first, second);
    first_scale = encode(true, first, moments.dither, size, moments.first_codes + begin);
    second_scale = encode(false, second, moments.dither, size, moments.second_codes + begin);
  }
}

/// variances += one_minus_beta2 * (grads^2 - variances)
template <class T>
void blend_squares(std::size_t count, T one_minus_beta2, const T* grads, T* variances) {
  for (Place<T> at(count); at; ++at) {
    const Vec<T> grad = at.read(grads);
    const Vec<T> variance = at.read(variances);
    at.write(variances, fma(grad * grad - variance, one_minus_beta2, variance));
  }
}

/// out = grads / sqrt(max(variances * factor, least))
template <class T>
void divide_by_root(std::size_t count, const T* grads, const T* variances, T factor, T least,
                    T* out) {
  for (Place<T> at(count); at; ++at) {
    at.write(out, at.read(grads) / sqrt(max(at.read(variances) * factor, least)));
  }
}

/// weights = kept * weights - rate * direction
template <class T>
void descend(std::size_t count, T kept, T rate, const T* direction, T* weights) {
  for (Place<T> at(count); at; ++at) {
    at.write(weights, fma(at.read(direction), -rate, at.read(weights) * kept));
  }
}

/// With no `scales`, raises each word to the bits of its gradient's square, a double. With them,
/// adds that square times its scale, truncated, unless it is too large for a word.
template <class T>
void tally_squares(std::size_t count, const T* grads, const double* scales, std::int64_t* words) {
  auto* const as_doubles = reinterpret_cast<double*>(words);
  for (Place<double> at(count); at; ++at) {
    T padded[lanes<double>]{};
    const T* from = grads + at.index;
    if (count - at.index < lanes<double>) {
      from = static_cast<const T*>(std::memcpy(padded, from, (count - at.index) * sizeof(T)));
    }
    const Vec<double> grad = load_as<double>(from);
    const Integers<double> old = at.read(as_doubles).bits();
    if (scales == nullptr) {
      const Integers<double> square = abs(grad * grad).bits();
      at.write(as_doubles, from_bits<double>(square > old ? square : old));
    } else {
      const Vec<double> scaled = grad * grad * at.read(scales);
      const Vec<double> term = select(scaled < 0x1p62, scaled, 0);
      at.write(as_doubles,
               from_bits<double>(old + __builtin_convertvector(term.raw, Integers<double>)));
    }
  }
}

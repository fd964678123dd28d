// Short convolutions and the gated delta rule. The rule runs token by token, in training too, so
// decoding from a cache gives the same bits.

template <class T>
void add_taps(const Taps<T>& shared, Range columns) {
  using Pass = typename Taps<T>::Pass;
  const Taps<T> all = shared;
  for (std::size_t token = 0; token < all.tokens; ++token) {
    for (std::size_t tap = 0; tap < all.taps; ++tap) {
      if (all.sources[token * all.taps + tap] < 0) {
        continue;
      }
      const auto source = static_cast<std::size_t>(all.sources[token * all.taps + tap]);
      const T* const first =
          all.first + all.width * (all.pass == Pass::input_gradient ? tap : source);
      const T* const second = all.second + all.width * (all.pass == Pass::forward ? tap : token);
      T* const sums = all.sums + all.width * (all.pass == Pass::forward          ? token
                                              : all.pass == Pass::input_gradient ? source
                                                                                 : tap);
      for (Place<T> at(columns); at; ++at) {
        at.write(sums, fma(at.read(first), at.read(second), at.read(sums)));
      }
    }
  }
}

/// Columns do not meet, so four vectors of them stay in registers while the rows go by.
template <class T>
void delta_step(const DeltaStep<T>& shared) {
  const DeltaStep<T> step = shared;
  constexpr std::size_t together = 4;
  for (std::size_t first = 0; first < step.padded; first += together * lanes<T>) {
    Vec<T> sums[together] = {T{0}, T{0}, T{0}, T{0}};
    for (std::size_t row = 0; row < step.keys; ++row) {
      const T* const before = step.before + row * step.padded + first;
#pragma GCC unroll 4
      for (std::size_t part = 0; part < together; ++part) {
        sums[part] = fma(load(before + part * lanes<T>), step.key[row], sums[part]);
      }
    }
    Vec<T> changes[together];
#pragma GCC unroll 4
    for (std::size_t part = 0; part < together; ++part) {
      const std::size_t column = first + part * lanes<T>;
      store(step.recalled + column, sums[part]);
      changes[part] = fma(sums[part], -step.decay, load(step.value + column)) * step.beta;
      sums[part] = T{0};
    }
    for (std::size_t row = 0; row < step.keys; ++row) {
      const Vec<T> key = step.key[row];
      const Vec<T> query = step.query[row];
#pragma GCC unroll 4
      for (std::size_t part = 0; part < together; ++part) {
        const std::size_t at = row * step.padded + first + part * lanes<T>;
        const Vec<T> after = fma(changes[part], key, load(step.before + at) * step.decay);
        store(step.after + at, after);
        sums[part] = fma(after, query, sums[part]);
      }
    }
#pragma GCC unroll 4
    for (std::size_t part = 0; part < together; ++part) {
      store(step.output + first + part * lanes<T>, sums[part]);
    }
  }
}

/// Adds the output's part to the state's gradient, and writes the gradient of the change to `to`.
template <class T>
void delta_change_gradient(const DeltaStep<T>& step, const DeltaGradient<T>& gradient, T* to) {
  constexpr std::size_t together = 4;
  for (std::size_t first = 0; first < step.padded; first += together * lanes<T>) {
    Vec<T> sums[together] = {T{0}, T{0}, T{0}, T{0}};
    for (std::size_t row = 0; row < step.keys; ++row) {
      const Vec<T> key = step.key[row];
      const Vec<T> query = step.query[row];
#pragma GCC unroll 4
      for (std::size_t part = 0; part < together; ++part) {
        const std::size_t column = first + part * lanes<T>;
        T* const state = gradient.state + row * step.padded + column;
        const Vec<T> whole = fma(load(gradient.output + column), query, load(state));
        store(state, whole);
        sums[part] = fma(whole, key, sums[part]);
      }
    }
#pragma GCC unroll 4
    for (std::size_t part = 0; part < together; ++part) {
      store(to + first + part * lanes<T>, sums[part]);
    }
  }
}

/// `step` is as `delta_step` left it, with `before` and `after` apart.
template <class T>
void delta_step_backward(const DeltaStep<T>& shared, const DeltaGradient<T>& shared_gradient) {
  const DeltaStep<T> step = shared;
  const DeltaGradient<T> gradient = shared_gradient;
  T* const changes = gradient.spare;
  T* const recalled_grad = gradient.spare + step.padded;
  delta_change_gradient(step, gradient, changes);
  Sum<T> beta{};
  Sum<T> through_recalled{};
  for (std::size_t column = 0; column < step.padded; column += lanes<T>) {
    const Vec<T> recalled = load(step.recalled + column);
    const Vec<T> error = fma(recalled, -step.decay, load(step.value + column));
    const Vec<T> value_grad = load(changes + column) * step.beta;
    beta.add(load(changes + column), error);
    through_recalled.add(value_grad, recalled);
    store(gradient.value + column, value_grad);
    store(recalled_grad + column, value_grad * -step.decay);
    store(changes + column, error * step.beta);
  }
  T decay = -through_recalled.total();
  for (std::size_t row = 0; row < step.keys; ++row) {
    Sum<T> query{};
    Sum<T> key_written{};
    Sum<T> key_read{};
    Sum<T> kept{};
    const Vec<T> key = step.key[row];
    for (std::size_t column = 0; column < step.padded; column += lanes<T>) {
      const std::size_t at = row * step.padded + column;
      const Vec<T> before = load(step.before + at);
      const Vec<T> state = load(gradient.state + at);
      query.add(load(step.after + at), load(gradient.output + column));
      key_written.add(state, load(changes + column));
      key_read.add(before, load(recalled_grad + column));
      kept.add(state, before);
      store(gradient.state + at, fma(load(recalled_grad + column), key, state * step.decay));
    }
    gradient.query[row] += query.total();
    gradient.key[row] += key_written.total() + key_read.total();
    decay += kept.total();
  }
  *gradient.decay = decay;
  *gradient.beta = beta.total();
}

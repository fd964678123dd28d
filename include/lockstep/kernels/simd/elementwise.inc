// Functions of each element on its own. `combine` and the activations choose their operation inside
// the loop, where the processor predicts it for nothing, so that each loop is compiled once.

template <class T>
[[gnu::noinline]] void fill(T* values, std::size_t count, T value) {
  for (Place<T> at(count); at; ++at) {
    at.write(values, value);
  }
}

template <class T>
[[gnu::noinline]] void combine(Arithmetic arithmetic, std::size_t count, Term<T> left,
                               Term<T> right, T* out) {
  for (Place<T> at(count); at; ++at) {
    const Vec<T> a = left.repeated ? Vec<T>(*left.data) : at.read(left.data);
    const Vec<T> b = right.repeated ? Vec<T>(*right.data) : at.read(right.data);
    if (arithmetic == Arithmetic::add) {
      at.write(out, a + b);
    } else if (arithmetic == Arithmetic::multiply) {
      at.write(out, a * b);
    } else {
      at.write(out, arithmetic == Arithmetic::subtract ? a - b : a / b);
    }
  }
}

/// Raises one vector's worth of values to a power, in double.
template <class T>
[[gnu::noinline]] void raise(T* values, double exponent) {
  if constexpr (std::is_same_v<T, double>) {
    store(values, pow(load(values), exponent));
  } else {
    for (std::size_t index = 0; index < lanes<T>; index += lanes<double>) {
      double wide[lanes<double>];
      store(wide, load_as<double>(values + index));
      raise(wide, exponent);
      store_as(values + index, load(wide));
    }
  }
}

template <class T>
LOCKSTEP_DETAIL_INLINE Vec<T> power(Vec<T> x, double exponent) {
  if (exponent == 0 || exponent == 1 || exponent == 2) {
    return exponent == 0 ? Vec<T>(1) : (exponent == 1 ? x : x * x);
  }
  T values[lanes<T>];
  store(values, x);
  raise(values, static_cast<T>(exponent));
  return load(values);
}

template <Function F, class T>
LOCKSTEP_DETAIL_INLINE Vec<T> value_of([[maybe_unused]] double exponent, Vec<T> x) {
  if constexpr (F == Function::relu) {
    return max(x, 0);
  } else if constexpr (F == Function::tanh) {
    return tanh(x);
  } else if constexpr (F == Function::sigmoid) {
    return sigmoid(x);
  } else if constexpr (F == Function::exp) {
    return exp(x);
  } else if constexpr (F == Function::log) {
    return log(x);
  } else if constexpr (F == Function::sqrt) {
    return sqrt(x);
  } else if constexpr (F == Function::pow) {
    return power(x, exponent);
  } else if constexpr (F == Function::abs) {
    return abs(x);
  } else {
    if (max_lanes(max(Vec<T>(0), abs(x))) > Wave<T>::widest) {
      T angles[lanes<T>];
      store(angles, x);
      unwind(angles, lanes<T>, Wave<T>::widest);
      x = load(angles);
    }
    const Wave<T> wave(x);
    return F == Function::sin ? wave.sin : wave.cos;
  }
}

template <Function F, class T>
[[gnu::noinline]] void apply(FunctionTag<F> /*function*/, double exponent, std::size_t count,
                             const T* x, T* y) {
  for (Place<T> at(count); at; ++at) {
    at.write(y, value_of<F>(exponent, at.read(x)));
  }
}

/// `dy` times the slope. `kept` is the output or the input, as `slope_uses_output` says.
template <Function F, class T>
LOCKSTEP_DETAIL_INLINE Vec<T> chained([[maybe_unused]] double exponent, Vec<T> kept, Vec<T> dy) {
  if constexpr (F == Function::relu) {
    return select(kept <= 0, Vec<T>(0), dy);
  } else if constexpr (F == Function::tanh) {
    return dy * fma(-kept, kept, 1);
  } else if constexpr (F == Function::sigmoid) {
    return dy * kept * (-kept + 1);
  } else if constexpr (F == Function::exp) {
    return dy * kept;
  } else if constexpr (F == Function::log) {
    return dy / kept;
  } else if constexpr (F == Function::sqrt) {
    return dy / (kept + kept);
  } else if constexpr (F == Function::pow) {
    return exponent == 0 ? Vec<T>(0) : dy * static_cast<T>(exponent) * power(kept, exponent - 1);
  } else if constexpr (F == Function::abs) {
    return select(kept == 0, Vec<T>(0), select(kept < 0, -dy, dy));
  } else {
    constexpr Function slope = F == Function::sin ? Function::cos : Function::sin;
    T other[lanes<T>];
    store(other, kept);
    apply(FunctionTag<slope>{}, 0, lanes<T>, other, other);
    return (F == Function::sin ? dy : -dy) * load(other);
  }
}

template <Function F, class T>
void chain(FunctionTag<F> /*function*/, double exponent, std::size_t count, const T* kept,
           const T* dy, T* dx) {
  for (Place<T> at(count); at; ++at) {
    at.write(dx, chained<F>(exponent, at.read(kept), at.read(dy)));
  }
}

/// An activation is x * open, and its slope is open + x * opening.
template <class T>
struct Gate {
  Vec<T> open;
  Vec<T> opening;

  LOCKSTEP_DETAIL_INLINE Gate(Activation activation, Vec<T> x, bool with_slope) : opening(0) {
    if (activation == Activation::gelu_erf) {
      constexpr T root_half = std::numbers::sqrt2_v<T> / 2;
      open = fma(erf(x * root_half), T{0.5}, T{0.5});
      if (with_slope) {
        opening = exp(x * x * T{-0.5}) * (root_half * std::numbers::inv_sqrtpi_v<T>);
      }
      return;
    }
    // GPT-2's gate, (1 + tanh(u)) / 2 with u = sqrt(2 / pi) (x + 0.044715 x^3), is sigmoid(2u),
    // which is cheaper and keeps its digits for negative x.
    constexpr T linear = static_cast<T>(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
    constexpr T cubic = static_cast<T>(linear * 0.044715);
    open = sigmoid(activation == Activation::silu ? x : x * fma(x * x, cubic, linear));
    if (with_slope) {
      opening = open * (-open + 1);
      opening = activation == Activation::silu ? opening : opening * fma(x * x, 3 * cubic, linear);
    }
  }
};

template <class T>
void activate(const Gating<T>& shared, Range elements) {
  const Gating<T> gating = shared;  // No store can alias a local copy, so it stays in registers.
  for (Place<T> at(elements); at; ++at) {
    const Vec<T> x = at.read(gating.input);
    const Vec<T> value = x * Gate<T>(gating.activation, x, false).open;
    at.write(gating.output, gating.up != nullptr ? value * at.read(gating.up) : value);
  }
}

template <class T>
void activate_backward(const Gating<T>& shared, const GatingGradient<T>& gradients,
                       Range elements) {
  const Gating<T> gating = shared;
  const GatingGradient<T> gradient = gradients;
  for (Place<T> at(elements); at; ++at) {
    const Vec<T> x = at.read(gating.input);
    const Vec<T> up = gating.up != nullptr ? at.read(gating.up) : Vec<T>(1);
    const Vec<T> dy = at.read(gradient.output);
    const Gate<T> gate(gating.activation, x, true);
    const Vec<T> value = x * gate.open;
    at.write(gradient.input, dy * up * fma(x, gate.opening, gate.open));
    if (gradient.up != nullptr) {
      at.write(gradient.up, dy * value);
    }
    if (gating.output != nullptr) {
      at.write(gating.output, value * up);
    }
  }
}

// A vector of the instruction set's own width, and the rules that keep the width out of the bits:
//
//   - A lane's result depends on that lane alone, wherever its array begins or ends.
//   - `*` always rounds, under any compiler flags. Only `fma` fuses.
//   - Floating-point lanes are added together only by a `Sum`.

template <class T>
inline constexpr std::size_t lanes = vector_bytes / sizeof(T);

template <class T>
using Raw = typename VectorOf<T, lanes<T>>::Type;

/// Signed integers as wide as `T`. A comparison gives -1 in each lane where it holds, and else 0.
template <class T>
using Integers = typename VectorOf<std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>,
                                   lanes<T>>::Type;

template <class T>
inline constexpr T infinity = std::numeric_limits<T>::infinity();

template <class T>
struct Vec {
  Raw<T> raw;

  Vec() = default;
  LOCKSTEP_DETAIL_INLINE explicit Vec(Raw<T> values) : raw(values) {}
  /// Every lane. Unlike adding zero, subtracting it keeps the sign of -0 and costs nothing.
  LOCKSTEP_DETAIL_INLINE Vec(T value) : raw(value - Raw<T>{}) {}

  LOCKSTEP_DETAIL_INLINE Vec operator-() const { return Vec(-raw); }
  LOCKSTEP_DETAIL_INLINE Vec operator+(Vec other) const { return Vec(raw + other.raw); }
  LOCKSTEP_DETAIL_INLINE Vec operator-(Vec other) const { return Vec(raw - other.raw); }
  LOCKSTEP_DETAIL_INLINE Vec operator*(Vec other) const { return Vec(hide(raw * other.raw)); }
  // A compiler may turn a division by a power of two into a product.
  LOCKSTEP_DETAIL_INLINE Vec operator/(Vec other) const { return Vec(hide(raw / other.raw)); }
  LOCKSTEP_DETAIL_INLINE Integers<T> operator<(Vec other) const { return raw < other.raw; }
  LOCKSTEP_DETAIL_INLINE Integers<T> operator<=(Vec other) const { return raw <= other.raw; }
  LOCKSTEP_DETAIL_INLINE Integers<T> operator==(Vec other) const { return raw == other.raw; }
  LOCKSTEP_DETAIL_INLINE Integers<T> bits() const { return __builtin_bit_cast(Integers<T>, raw); }
};

// GCC decides how a class is passed where it is first used, which must be under this target.
static_assert(sizeof(Vec<float>) == vector_bytes && sizeof(Vec<double>) == vector_bytes);

/// A parameter that takes a vector, or a number for every lane.
template <class T>
using VecOr = std::type_identity_t<Vec<T>>;

template <class T>
LOCKSTEP_DETAIL_INLINE Vec<T> from_bits(Integers<T> bits) {
  return Vec<T>(__builtin_bit_cast(Raw<T>, bits));
}

template <class T>
LOCKSTEP_DETAIL_INLINE Vec<T> load(const T* from) {
  Raw<T> values;
  std::memcpy(&values, from, sizeof values);
  return Vec<T>(values);
}

template <class T>
LOCKSTEP_DETAIL_INLINE void store(T* to, Vec<T> x) {
  const Raw<T> values = x.raw;
  std::memcpy(to, &values, sizeof values);
}

/// a * b + c, rounded once.
template <class T>
LOCKSTEP_DETAIL_INLINE Vec<T> fma(Vec<T> a, VecOr<T> b, VecOr<T> c) {
  return Vec<T>(fuse(a.raw, b.raw, c.raw));
}

template <class T>
LOCKSTEP_DETAIL_INLINE Vec<T> select(Integers<T> condition, Vec<T> yes, VecOr<T> no) {
  return Vec<T>(condition ? yes.raw : no.raw);
}

/// A NaN in `a` is kept, and one in `b` is passed over, here and in `max`.
template <class T>
LOCKSTEP_DETAIL_INLINE Vec<T> min(Vec<T> a, VecOr<T> b) {
  return Vec<T>(lesser(a.raw, b.raw));
}

template <class T>
LOCKSTEP_DETAIL_INLINE Vec<T> max(Vec<T> a, VecOr<T> b) {
  return Vec<T>(greater(a.raw, b.raw));
}

template <class T>
LOCKSTEP_DETAIL_INLINE Vec<T> abs(Vec<T> x) {
  return from_bits<T>(x.bits() & ~Vec<T>(-T{}).bits());
}

template <class T>
LOCKSTEP_DETAIL_INLINE Vec<T> sqrt(Vec<T> x) {
  return Vec<T>(root(x.raw));
}

/// One step of a transpose. Both vectors are seen as pairs of runs of `Run` lanes. The result has
/// the first run of each pair of `a` and then of `b`, or with `Second` their second runs.
template <std::size_t Run, bool Second, class T, std::size_t... Lane>
LOCKSTEP_DETAIL_INLINE Vec<T> interleave(Vec<T> a, Vec<T> b, std::index_sequence<Lane...> /*all*/) {
  constexpr std::size_t skip = Second ? Run : 0;
#ifdef __clang__
  return Vec<T>(__builtin_shufflevector(
      a.raw, b.raw, (Lane + skip + ((Lane & Run) != 0 ? lanes<T> - Run : 0))...));
#else
  return Vec<T>(__builtin_shuffle(
      a.raw, b.raw, Integers<T>{(Lane + skip + ((Lane & Run) != 0 ? lanes<T> - Run : 0))...}));
#endif
}

template <std::size_t Run, bool Second, class T>
LOCKSTEP_DETAIL_INLINE Vec<T> interleave(Vec<T> a, Vec<T> b) {
  return interleave<Run, Second>(a, b, std::make_index_sequence<lanes<T>>{});
}

/// Adds the upper half of the lanes to the lower, or takes their maximum, until one is left.
template <bool Maximum, class T, std::size_t Run = lanes<T> / 2>
LOCKSTEP_DETAIL_INLINE T fold_lanes(Vec<T> x) {
  if constexpr (Run == 0) {
    return x.raw[0] + T{0};  // Which of 0 and -0 came out could depend on the width.
  } else {
    const Vec<T> upper = interleave<Run, true>(x, x);
    return fold_lanes<Maximum, T, Run / 2>(Maximum ? max(x, upper) : x + upper);
  }
}

template <class T>
LOCKSTEP_DETAIL_INLINE T max_lanes(Vec<T> x) {
  return fold_lanes<true>(x);
}

/// The sum along an array, as if vectors had 64 bytes on every CPU. Narrower ones take turns.
/// Folding by halves gives the same bits wherever the turns stop. Start it as `Sum<T> sum{}`, and
/// give it zeros in lanes that are past the array's end.
template <class T>
struct Sum {
  static constexpr std::size_t count = 64 / vector_bytes;
  Raw<T> parts[count];

  LOCKSTEP_DETAIL_INLINE void add(Vec<T> term) { turn(parts[0] + term.raw); }
  LOCKSTEP_DETAIL_INLINE void add(Vec<T> a, Vec<T> b) { turn(fuse(a.raw, b.raw, parts[0])); }

  LOCKSTEP_DETAIL_INLINE T total() const {
    if constexpr (count == 4) {
      return fold_lanes<false>(Vec<T>((parts[0] + parts[2]) + (parts[1] + parts[3])));
    } else if constexpr (count == 2) {
      return fold_lanes<false>(Vec<T>(parts[0] + parts[1]));
    } else {
      return fold_lanes<false>(Vec<T>(parts[0]));
    }
  }

  LOCKSTEP_DETAIL_INLINE void turn(Raw<T> newest) {
    if constexpr (count > 1) {
      parts[0] = parts[1];
    }
    if constexpr (count == 4) {
      parts[1] = parts[2];
      parts[2] = parts[3];
    }
    parts[count - 1] = newest;
  }
};

/// The place of one vector in arrays of any length: `for (Place<T> at(count); at; ++at)`. The last
/// may be partly past the end. Those lanes are read as `padding`, and are not written.
template <class T>
struct Place {
  std::size_t index;
  std::size_t end;

  LOCKSTEP_DETAIL_INLINE explicit Place(std::size_t count) : index(0), end(count) {}
  LOCKSTEP_DETAIL_INLINE explicit Place(Range range) : index(range.begin), end(range.end) {}
  LOCKSTEP_DETAIL_INLINE explicit operator bool() const { return index < end; }
  LOCKSTEP_DETAIL_INLINE void operator++() { index += lanes<T>; }

  LOCKSTEP_DETAIL_INLINE Vec<T> read(const T* array, T padding = 0) const {
    return Vec<T>(load_first(array + index, end - index, Vec<T>(padding).raw));
  }

  LOCKSTEP_DETAIL_INLINE void write(T* array, Vec<T> x) const {
    store_first(array + index, end - index, x.raw);
  }
};

/// Reads `lanes<To>` values, and converts them.
template <class To, class From>
LOCKSTEP_DETAIL_INLINE Vec<To> load_as(const From* from) {
  typename VectorOf<From, lanes<To>>::Type values;
  std::memcpy(&values, from, sizeof values);
  return Vec<To>(__builtin_convertvector(values, Raw<To>));
}

template <class To, class From>
LOCKSTEP_DETAIL_INLINE void store_as(To* to, Vec<From> x) {
  const auto values = __builtin_convertvector(x.raw, typename VectorOf<To, lanes<From>>::Type);
  std::memcpy(to, &values, sizeof values);
}

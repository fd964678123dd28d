#pragma once

namespace lockstep::detail {

/// Returns `product`, rounded. Compilers may turn `a * b + c` into one instruction that rounds
/// once, depending on their flags and the CPU. `unfused(a * b) + c` rounds twice under all of them,
/// since the empty assembly hides where the value came from. It takes a float, a double or 16
/// bytes.
template <class T>
[[gnu::always_inline]] inline T unfused(T product) {
#if defined(__x86_64__)
  asm("" : "+x"(product));
#elif defined(__aarch64__)
  asm("" : "+w"(product));
#else
  asm("" : "+m"(product));
#endif
  return product;
}

}  // namespace lockstep::detail

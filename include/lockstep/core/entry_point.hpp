#pragma once

// LOCKSTEP_ENTRY_POINT stands for `inline` on the functions through which a program reaches most of
// the engine. With `lockstep::compiled` they come from that library, so a program's files make no
// code for them, nor for anything that only they call. lockstep.hpp must include all of them.
// A constructor cannot be one, since Clang would put only one of its two symbols into the library.

#if defined(LOCKSTEP_DEFINE_ENTRY_POINTS)
#define LOCKSTEP_ENTRY_POINT [[gnu::used]] inline
#elif !defined(LOCKSTEP_COMPILED)
#define LOCKSTEP_ENTRY_POINT inline
// A `gnu_inline` body serves only for inlining. A compiler passes over one that it may not inline,
// and each has its own way of being told so.
#elif defined(__clang__)
#pragma clang diagnostic ignored "-Wgnu-inline-cpp-without-extern"  // A member cannot be extern.
#define LOCKSTEP_ENTRY_POINT [[gnu::gnu_inline, gnu::noinline]] inline
#else
#define LOCKSTEP_ENTRY_POINT [[gnu::gnu_inline, gnu::optimize(0)]] inline
#endif

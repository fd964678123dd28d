#pragma once

// A header `x.hpp` declares, and `x.ipp` beside it defines. By default the header includes its
// definitions, which are then inline. With `lockstep::compiled` it does not: the files in
// `compiled/` include them, and build them once.
//
// A virtual function says LOCKSTEP_INLINE where it is declared, too. Otherwise it is its class's
// key function, and GCC compiles the vtable, and all that it reaches, even if nothing uses it.

#ifdef LOCKSTEP_COMPILED
#define LOCKSTEP_INLINE
#else
#define LOCKSTEP_INLINE inline
#endif

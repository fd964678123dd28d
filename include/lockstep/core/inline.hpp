#pragma once

// A header `x.hpp` declares, and `x.ipp` beside it defines. By default the header includes its
// definitions, which are then inline. With `lockstep::compiled` it does not: the files in
// `compiled/` include them, and build them once.

#ifdef LOCKSTEP_COMPILED
#define LOCKSTEP_INLINE
#else
#define LOCKSTEP_INLINE inline
#endif

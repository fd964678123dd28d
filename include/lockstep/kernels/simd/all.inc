// Every kernel, for one instruction set. The header that includes this has opened an unnamed
// namespace, so that files with different flags never share a function that passes vectors, and has
// defined:
//
//   vector_bytes, Floats, Doubles   its registers
//   tile_vectors, block_bytes       the width of a product's tile, and the size of a block of b
//   hide                            `unfused`, for a register
//   fuse, root                      a * b + c rounded once, and the square root
//   fuse_onto                       `fuse`, in the sum's own register. Left to choose, GCC moves
//                                   the sums of an unrolled tile from one register to another.
//   lesser, greater                 b if it is less (greater) than a, and otherwise a
//   load_first, store_first         move at most `count` lanes, and touch no memory after them
//   widen_lanes, low_bytes          from a byte or 16 bits for each lane to 32 bits, and to a byte
//   look_up                         the bytes of a table of 16, at 16 indices
//   keeps_offset                    whether weights are multiplied as unsigned bytes, with 128
//                                   added, which the caller cancels. Activations are signed.
//   byte_products                   in each 16 bits, two weights times two activations
//   add_widened                     adds to each lane its two int16 of another vector
//   most_dots                       the last `DotProducts` that some of its CPUs have
//   add_byte_products               the instruction of a `DotProducts`, other than none
//   add_pair_products               adds to each lane its two int16 times those of a word that is
//                                   in all lanes

// clang-format off
#include "lockstep/kernels/simd/vec.inc"
#include "lockstep/kernels/simd/functions.inc"
#include "lockstep/kernels/simd/sums.inc"
#include "lockstep/kernels/simd/elementwise.inc"
#include "lockstep/kernels/simd/convert.inc"
#include "lockstep/kernels/simd/noise.inc"
#include "lockstep/kernels/simd/rows.inc"
#include "lockstep/kernels/simd/tile.inc"
#include "lockstep/kernels/simd/pack.inc"
#include "lockstep/kernels/simd/product.inc"
#include "lockstep/kernels/simd/codes.inc"
#include "lockstep/kernels/simd/rounding.inc"
#include "lockstep/kernels/simd/packed_product.inc"
#include "lockstep/kernels/simd/integer_tile.inc"
#include "lockstep/kernels/simd/integer_product.inc"
#include "lockstep/kernels/simd/attention.inc"
#include "lockstep/kernels/simd/recurrence.inc"
#include "lockstep/kernels/simd/optimizers.inc"
// clang-format on

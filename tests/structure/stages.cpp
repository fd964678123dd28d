// With WRONG_STAGES, this must give two errors and no more.

#include "lockstep/dist/zero.hpp"
#include "lockstep/optim/sgd.hpp"

template class lockstep::ZeroOptimizer<lockstep::SGD, 1>;
template class lockstep::ZeroOptimizer<lockstep::SGD, 2>;
template class lockstep::ZeroOptimizer<lockstep::SGD, 3>;
#ifdef WRONG_STAGES
template class lockstep::ZeroOptimizer<lockstep::SGD, 0>;
template class lockstep::ZeroOptimizer<lockstep::SGD, 4>;
#endif

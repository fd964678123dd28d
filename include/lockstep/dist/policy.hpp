#pragma once

#include "lockstep/dist/detail/policy.hpp"

#pragma once

#include "lockstep/core/windowed_pass.hpp"

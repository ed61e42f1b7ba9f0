// What CUDA kernels take beyond an operation's own arguments: scratch memory and tiling.
#pragma once

#include "../common/experts.h"

// Decides where the CPU reads a layer's experts. With a cache it does as the GPU would, fetches and
// all, so that the cache can be exercised on any machine.
#pragma once

#include "../common/experts.h"
#include "team.h"

namespace moraine::cpu {

/**
 * For each expert that `args.routes` names, the address of its block, or 0 to read it in the file.
 * The list is in the leader's scratch memory.
 */
const uint64_t* placeExperts(const ExpertsArgs& args, Team& team);

}  // namespace moraine::cpu

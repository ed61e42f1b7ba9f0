// What each PTX instruction means. Only those that our kernels compile to are here; a kernel with
// another is refused by name. Names lack their state space, and the modifiers that the assembler
// drops.
#pragma once

#include <string>
#include <unordered_map>

#include "program.h"

namespace moraine::simulator {

using InstructionSet = std::unordered_map<std::string, Meaning>;

void add_arithmetic(InstructionSet& set);
void add_memory_access(InstructionSet& set);
void add_cooperation(InstructionSet& set);

}  // namespace moraine::simulator

// The table through which the rest of the addon calls this copy of the kernels.

#include "operations.h"

namespace moraine::cpu::MORAINE_SET {

static void run(std::monostate, Team&) {}

static void runOperation(const Operation& operation, Team& team) {
  const Scratch::Frame frame(team.scratch());
  std::visit([&](const auto& args) { run(args, team); }, operation);
}

#define MORAINE_QUOTE(name) #name
#define MORAINE_NAME(macro) MORAINE_QUOTE(macro)
extern const Kernels kKernels{MORAINE_NAME(MORAINE_SET), runOperation, prepare, multiply, activate};

}  // namespace moraine::cpu::MORAINE_SET

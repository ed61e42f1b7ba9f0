// An operation with its arguments, as a program holds it.
#pragma once

#include <span>
#include <stdexcept>
#include <string>
#include <variant>

#include "../common/experts.h"
#include "../common/pictures.h"

namespace moraine::cpu {

#define MORAINE_OPERATIONS(X) \
  X(Embed)                    \
  X(Norm)                     \
  X(Project)                  \
  X(ProjectAdd)               \
  X(Gate)                     \
  X(Pick)                     \
  X(HyperMix)                 \
  X(NgramMix)                 \
  X(DeltaNet)                 \
  X(Attention)                \
  X(Remember)                 \
  X(DraftInput)               \
  X(Candidates)               \
  X(Patches)                  \
  X(LayerNorm)                \
  X(Bias)                     \
  X(PatchAttention)           \
  X(Experts)                  \
  X(MissedExperts)

#define MORAINE_ALTERNATIVE(Name) , Name##Args
using Operation = std::variant<std::monostate MORAINE_OPERATIONS(MORAINE_ALTERNATIVE)>;
#undef MORAINE_ALTERNATIVE

/** The struct that TypeScript packed into these bytes. */
template <class Struct>
Struct unpackStruct(const std::string& name, std::span<const uint8_t> bytes) {
  if (bytes.size() != sizeof(Struct)) {
    throw std::invalid_argument(name + " takes " + std::to_string(sizeof(Struct)) + " bytes, not " +
                                std::to_string(bytes.size()));
  }
  Struct value;
  memcpy(&value, bytes.data(), sizeof value);
  return value;
}

/** Throws unless the kernels can read this matrix. One with no rows is never read. */
void check(const Matrix& matrix);
void check(const ExpertBank& bank);

/** Throws on an unknown name, a wrong size, or a matrix that the kernels cannot read. */
Operation parseOperation(const std::string& name, std::span<const uint8_t> args);

}  // namespace moraine::cpu

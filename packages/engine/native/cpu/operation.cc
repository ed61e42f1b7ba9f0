#include "operation.h"

#include "../common/formats.h"

namespace moraine::cpu {
namespace {

void checkCount(const char* name, int count, int most) {
  if (count >= 1 && count <= most) return;
  throw std::invalid_argument(std::string(name) + " is " + std::to_string(count) +
                              ", and must be from 1 to " + std::to_string(most));
}

void checkArgs(const auto&) {}
void checkArgs(const EmbedArgs& args) { check(args.table); }
void checkArgs(const ProjectAddArgs& args) { check(args.matrix); }

void checkArgs(const ProjectArgs& args) {
  checkCount("the number of projections", args.count, kMaxProjections);
  for (int i = 0; i < args.count; ++i) check(args.matrices[i]);
}

void checkArgs(const HyperMixArgs& args) {
  for (const Matrix& matrix : {args.down, args.up, args.inject}) check(matrix);
}

void checkArgs(const DeltaNetArgs& args) {
  if (args.deferred) checkCount("the size of a deferred window", args.tokens, kMaxWindow);
}

void checkArgs(const ExpertsArgs& args) {
  checkCount("the number of experts used", args.used, std::min(kMaxUsed, args.bank.experts));
  check(args.bank);
  for (const Matrix& matrix : {args.shared.gate, args.shared.up, args.shared.down}) check(matrix);
}

void checkArgs(const MissedExpertsArgs& args) {
  checkCount("the number of misses", args.count, args.tokens * args.used);
  check(args.bank);
}

}  // namespace

void check(const Matrix& matrix) {
  if (matrix.rows == 0) return;
  int weights = 0, bytes = 0;
  withFormat(matrix.format, [&](auto format) { weights = format.kWeights, bytes = format.kBytes; });
  const std::string type = "GGUF type " + std::to_string(matrix.format);
  if (weights == 0) throw std::invalid_argument("the CPU kernels cannot decode " + type);
  if (matrix.columns <= 0 || matrix.columns % weights != 0 ||
      matrix.row_bytes < matrix.columns / weights * bytes) {
    throw std::invalid_argument(type + " cannot hold a row of " + std::to_string(matrix.columns) +
                                " weights in " + std::to_string(matrix.row_bytes) + " bytes");
  }
}

void check(const ExpertBank& bank) {
  for (const ExpertPart& part : {bank.gate, bank.up, bank.down}) check(part.matrix);
}

Operation parseOperation(const std::string& name, std::span<const uint8_t> args) {
#define MORAINE_PARSE(Name)                                   \
  if (name == #Name) {                                        \
    const auto parsed = unpackStruct<Name##Args>(name, args); \
    checkArgs(parsed);                                        \
    return parsed;                                            \
  }
  MORAINE_OPERATIONS(MORAINE_PARSE)
#undef MORAINE_PARSE
  throw std::invalid_argument("there is no CPU operation named \"" + name + "\"");
}

}  // namespace moraine::cpu

// Turns an entry's statements into instructions: looks up their meaning, lays out its variables,
// and numbers its registers, constants and labels.
#include <algorithm>
#include <cctype>
#include <set>
#include <unordered_map>

#include "instructions.h"
#include "ptx.h"

namespace moraine::simulator {

namespace {

const InstructionSet& instruction_set() {
  static const InstructionSet set = [] {
    InstructionSet all;
    add_arithmetic(all);
    add_memory_access(all);
    add_cooperation(all);
    return all;
  }();
  return set;
}

/** Sets the meaning and the space. Cache hints, scopes and the default rounding change nothing. */
void decode(Instruction& instruction, std::string_view opcode) {
  static const std::set<std::string_view> kDropped = {
      "rn", "approx", "uni", "sync", "aligned", "volatile", "nc",    "cs",
      "cv", "ca",     "cg",  "L2",   "global",  "shared",   "local", "param"};
  std::string name;
  for (size_t start = 0, end = 0; end != opcode.npos; start = end + 1) {
    end = opcode.find('.', start);
    std::string_view word = opcode.substr(start, end - start);
    word = word.substr(0, word.find("::"));
    if (word == "shared") instruction.space = Space::kShared;
    if (word == "local") instruction.space = Space::kLocal;
    if (word == "param") instruction.space = Space::kParam;
    if (!kDropped.contains(word)) name.append(start ? "." : "").append(word);
  }
  const auto found = instruction_set().find(name);
  if (found == instruction_set().end()) throw Fault(name + " is not simulated");
  static_cast<Meaning&>(instruction) = found->second;
}

uint64_t literal(std::string_view token) {
  const bool is_float = token.starts_with("0f") || token.starts_with("0d");
  return std::stoull(std::string(token.substr(is_float ? 2 : 0)), nullptr, is_float ? 16 : 0);
}

bool is_literal(std::string_view token) { return std::isdigit(token[0]) || token[0] == '-'; }

/**
 * PTX never reuses a register, and a large kernel names 100,000. Those that live within one
 * straight stretch of code share a few, so that a warp's registers stay in the CPU's cache.
 */
void share_registers(Kernel& kernel) {
  constexpr int kEverywhere = -1, kUnseen = -2;
  struct Life {
    int stretch = kUnseen;
    const Instruction* last = nullptr;
    int slot = -1;
  };
  std::vector<Life> lives(kernel.registers);
  kernel.registers = kSpecialRegisters.size();
  for (int slot = 0; slot < kernel.registers; ++slot) lives[slot] = {kEverywhere, nullptr, slot};
  const auto each_register = [](Instruction& instruction, auto visit) {
    if (instruction.guard >= 0) visit(instruction.guard);
    for (Operand& operand : instruction.operands) {
      if (operand.slot >= 0) visit(operand.slot);
    }
  };

  std::set<int> targets;
  for (const Instruction& instruction : kernel.code) targets.insert(instruction.target);
  for (int pc = 0, stretch = 0; Instruction& instruction : kernel.code) {
    stretch += targets.contains(pc++);
    each_register(instruction, [&](int slot) {
      Life& life = lives[slot];
      life.stretch = life.stretch == kUnseen || life.stretch == stretch ? stretch : kEverywhere;
      life.last = &instruction;
    });
  }

  std::vector<int> spare;
  for (Instruction& instruction : kernel.code) {
    std::set<int> ended;
    each_register(instruction, [&](int& slot) {
      Life& life = lives[slot];
      const bool brief = life.stretch != kEverywhere;
      if (life.slot < 0 && brief && !spare.empty()) {
        life.slot = spare.back();
        spare.pop_back();
      }
      if (life.slot < 0) life.slot = kernel.registers++;
      if (brief && life.last == &instruction) ended.insert(life.slot);
      slot = life.slot;
    });
    spare.insert(spare.end(), ended.begin(), ended.end());
  }
}

class Assembler {
 public:
  explicit Assembler(Variables variables) : variables_(std::move(variables)) {
    for (const std::string_view name : kSpecialRegisters) register_named(name);
    constant(0);  // the start of dynamic shared memory, once the static part is known
    constants_.clear();
  }

  Kernel assemble(Tokens entry) && {
    kernel_.name = take_until(entry, "(")[0];
    for (Tokens list = take_until(entry, ")"); !list.empty();) {
      add_parameter(declare(take_until(list, ",")));
    }
    Tokens limits = take_until(entry, "{");
    take_until(limits, ".maxntid");
    if (!limits.empty()) kernel_.most_threads = literal(limits[0]);
    while (!entry.empty()) add_statement(entry);

    for (const auto& [pc, label] : branches_) kernel_.code[pc].target = labels_.at(label);
    kernel_.constants[0].fill(reserve(kernel_.shared_bytes, {.name = {}, .alignment = 16}));
    share_registers(kernel_);
    return std::move(kernel_);
  }

 private:
  static size_t reserve(size_t& used, const Variable& variable) {
    const size_t start = (used + variable.alignment - 1) / variable.alignment * variable.alignment;
    used = start + variable.bytes;
    return start;
  }

  void add_parameter(const Variable& parameter) {
    const size_t offset = reserve(parameter_bytes_, parameter);
    kernel_.parameters.emplace_back(offset, parameter.bytes);
    addresses_[parameter.name] = constant(offset);
  }

  void add_statement(Tokens& rest) {
    const std::string_view first = rest[0];
    const bool ends_here = first == "{" || first == "}" || first.ends_with(':');
    const Tokens statement = take_until(rest, ends_here ? first : ";");
    if (first == "{") {
      scopes_.emplace_back();
    } else if (first == "}") {
      scopes_.pop_back();
    } else if (first.ends_with(':')) {
      labels_[first.substr(0, first.size() - 1)] = kernel_.code.size();
    } else if (first == ".reg") {
      for (const std::string_view name : statement) scopes_.back()[name] = kernel_.registers++;
    } else if (first == ".shared" || first == ".local") {
      const Variable variable = declare(statement);
      variables_[variable.name] = variable;
    } else if (first != ".pragma") {
      add_instruction(statement);
    }
  }

  void add_instruction(Tokens words) {
    Instruction instruction;
    instruction.text = {words.front().begin(), words.back().end()};
    if (words[0] == "@") {
      instruction.negated = words[1] == "!";
      instruction.guard = register_named(words[1 + instruction.negated]);
      words = words.subspan(2 + instruction.negated);
    }
    std::string opcode(words[0]);
    if (opcode.starts_with("mov") && words.back() == "}") opcode += ".pack";
    if (opcode.starts_with("mov") && words[1] == "{") opcode += ".unpack";
    if (words.back() == "%globaltimer") opcode += ".globaltimer";
    decode(instruction, opcode);
    if (instruction.flow == Flow::kBranch) branches_.emplace_back(kernel_.code.size(), words[1]);
    for (size_t i = 1; i < words.size() && instruction.flow != Flow::kBranch; ++i) {
      if (words[i] == "+") {
        instruction.operands.back().offset = literal(words[++i]);
      } else if (words[i].find_first_of(",|[]{}") == words[i].npos) {
        instruction.operands.push_back({slot_of(words[i])});
      }
    }
    kernel_.code.push_back(std::move(instruction));
  }

  int slot_of(std::string_view token) {
    if (is_literal(token)) return constant(literal(token));
    if (const auto known = addresses_.find(token); known != addresses_.end()) return known->second;
    const auto variable = variables_.find(token);
    if (variable == variables_.end()) return register_named(token);
    return addresses_[token] = place(variable->second);
  }

  /** A variable takes room only in the kernels that name it. */
  int place(const Variable& variable) {
    if (variable.space == Space::kGlobal) return constant(variable.address);
    if (variable.space == Space::kLocal) return constant(reserve(kernel_.local_bytes, variable));
    return variable.bytes ? constant(reserve(kernel_.shared_bytes, variable)) : ~0;
  }

  /** A name that no scope declares is one of a range, such as %r<100>. */
  int register_named(std::string_view name) {
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->find(name); found != scope->end()) return found->second;
    }
    return scopes_.front()[name] = kernel_.registers++;
  }

  int constant(uint64_t value) {
    const auto [entry, is_new] = constants_.try_emplace(value, kernel_.constants.size());
    if (is_new) kernel_.constants.emplace_back().fill(value);
    return ~entry->second;
  }

  Kernel kernel_;
  Variables variables_;
  size_t parameter_bytes_ = 0;
  using Names = std::unordered_map<std::string_view, int>;
  std::vector<Names> scopes_{1};
  Names addresses_, labels_;
  std::unordered_map<uint64_t, int> constants_;
  std::vector<std::pair<int, std::string_view>> branches_;
};

}  // namespace

Kernel assemble(Tokens entry, Variables variables) {
  return Assembler(std::move(variables)).assemble(entry);
}

}  // namespace moraine::simulator

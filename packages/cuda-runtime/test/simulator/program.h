// A kernel in the form that the simulator runs: PTX with its names resolved.
#pragma once

#include <array>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace moraine::simulator {

inline constexpr int kLanes = 32;

/** A register of a warp. An instruction reads as many of a lane's low bits as its type has. */
struct alignas(64) Lanes : std::array<uint64_t, kLanes> {};
using Mask = uint32_t;
inline constexpr Mask kAllLanes = ~Mask{0};

/** What a GPU would fault on, or what the simulator does not know. */
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/** A state space, as the start of its window among generic addresses. */
enum class Space : uint64_t {
  kGlobal = 0,
  kShared = uint64_t{1} << 51,
  kLocal = uint64_t{1} << 52,
  kParam = uint64_t{1} << 53,
};

/** The registers that a warp starts with come first, in this order. */
inline constexpr std::array<std::string_view, 12> kSpecialRegisters = {
    "%tid.x",   "%tid.y",   "%tid.z",   "%ntid.x",   "%ntid.y",   "%ntid.z",
    "%ctaid.x", "%ctaid.y", "%ctaid.z", "%nctaid.x", "%nctaid.y", "%nctaid.z"};

struct Operand {
  int slot;            // a register, or the complement of a constant's index
  int64_t offset = 0;  // of an address
};

enum class Flow {
  kPlain,
  kBranch,
  kExit,
  kPoll,       // lets other warps run afterwards
  kOfMembers,  // waits for the lanes that its last operand names
  kOfWarp,     // waits for all lanes
  kBarrier,    // waits for the block
  kAwaitGrid,  // waits for the previous kernel
};

class Warp;
struct Instruction;
using Handler = void (*)(Warp&, const Instruction&);

struct Meaning {
  Handler run = nullptr;
  Flow flow = Flow::kPlain;
};

struct Instruction : Meaning {
  std::vector<Operand> operands;  // with vectors written out
  Space space = Space::kGlobal;
  int guard = -1;  // a predicate's register
  bool negated = false;
  int target = 0;
  std::string_view text;
};

struct Kernel {
  std::string name;
  std::vector<Instruction> code;
  std::vector<Lanes> constants;
  std::vector<std::pair<size_t, size_t>> parameters;  // offsets and sizes
  int registers = 0;
  size_t most_threads = 1024;
  size_t shared_bytes = 0;  // the static ones, which the dynamic ones follow
  size_t local_bytes = 0;
};

}  // namespace moraine::simulator

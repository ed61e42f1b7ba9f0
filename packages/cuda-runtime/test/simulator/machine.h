// Runs a kernel's grid, in an order that a GPU may take and that a faulty kernel will not survive:
// blocks and warps go in a random order, each as far as it can; memory is poisoned until it is
// written; and a background copy arrives only when it is waited for.
#pragma once

#include <algorithm>
#include <bit>
#include <map>
#include <memory>
#include <random>
#include <utility>
#include <vector>

#include "address_space.h"
#include "program.h"

namespace moraine::simulator {

using Sides = std::array<unsigned, 3>;

inline size_t volume(Sides sides) { return size_t{sides[0]} * sides[1] * sides[2]; }

/** Seeded, so that a failure repeats. */
inline std::minstd_rand chance;

struct Launch {
  const Kernel* kernel;
  Sides grid, block;
  size_t dynamic_shared_bytes;
  std::vector<uint8_t> parameters;
  bool overlaps;  // whether it may start before the previous kernel ends
};

struct BackgroundCopy {
  uint8_t* target;
  const uint8_t* source;
  size_t bytes;
};

struct GroupedCopy : BackgroundCopy {
  int lane, group;
};

struct MemoryBarrier {
  unsigned expected_arrivals = 0, arrivals = 0, phase = 0;
  size_t expected_bytes = 0;
  std::vector<BackgroundCopy> copies;
};

/** From the first byte of some accesses to their last. */
struct Extent {
  const uint8_t* begin = nullptr;
  const uint8_t* end = nullptr;

  void add(const uint8_t* first, size_t bytes) {
    begin = begin ? std::min(begin, first) : first;
    end = std::max(end, first + bytes);
  }
  bool meets(const uint8_t* first, size_t bytes) const {
    return first < end && begin < first + bytes;
  }
};

class Block;

class Warp {
 public:
  enum class State { kReady, kAtBarrier, kAwaitingGrid, kDone };

  Warp(Block& block, Lanes* registers, unsigned first_thread, Sides block_index);

  /** Runs until it has to wait. */
  void run();
  void pass_barrier();

  const Lanes& read(Operand operand) const {
    return operand.slot < 0 ? kernel_.constants[~operand.slot] : registers_[operand.slot];
  }
  Lanes& write(Operand operand) { return registers_[operand.slot]; }
  Mask truths(Operand predicate) const;
  Mask live() const;

  template <class Body>
  void for_each_lane(Body body) const {
    for (Mask rest = active; rest; rest &= rest - 1) body(std::countr_zero(rest));
  }

  /** Where a lane's access lies in RAM. It must be within bounds, and aligned to its size. */
  uint8_t* locate(Space space, Operand operand, int lane, size_t bytes) {
    uint64_t address = read(operand)[lane] + operand.offset;
    if (space != Space::kGlobal) address = static_cast<uint64_t>(space) | uint32_t(address);
    if (address & (bytes - 1)) throw Fault("a misaligned access");
    if (!recent_.holds(address, bytes)) return locate_anew(address, lane, bytes);
    return recent_ram_ + (address - recent_.address);
  }

  Block& block;
  State state = State::kReady;
  Mask active = 0;
  std::vector<GroupedCopy> copies;
  std::array<int, kLanes> closed_groups{};
  /** Of shared memory. A bulk copy may overtake them until a proxy fence. */
  Extent unfenced_loads;

 private:
  /** Lanes that are at one place in the code. */
  struct Path {
    int pc;
    Mask lanes;
  };

  uint8_t* locate_anew(uint64_t address, int lane, size_t bytes);
  size_t choose_path();
  bool follow(size_t index);

  const Kernel& kernel_;
  Lanes* registers_;
  std::vector<uint8_t> local_;
  std::vector<Path> paths_;
  Region recent_;
  uint8_t* recent_ram_ = nullptr;
};

class Block {
 public:
  Block(Launch& launch, size_t number);
  Block(const Block&) = delete;
  ~Block();

  /** Runs to the end, or if `early` until it waits for the previous kernel. */
  void run(bool early);

  Launch& launch;
  std::vector<uint8_t> shared;
  std::vector<Warp> warps;
  std::map<const uint8_t*, MemoryBarrier> memory_barriers;

 private:
  std::vector<Lanes> registers_;
};

class Grid {
 public:
  explicit Grid(Launch launch);

  /** If the launch allows it, starts a few blocks ahead of the previous kernel. */
  void start_early();
  void finish();

 private:
  Launch launch_;
  std::vector<size_t> waiting_;
  std::vector<std::unique_ptr<Block>> started_;
};

}  // namespace moraine::simulator

#include "machine.h"

#include <algorithm>
#include <numeric>
#include <span>

namespace moraine::simulator {

namespace {

constexpr size_t kEarlyBlocks = 8;

/** Allocating them anew would take longer than most blocks run. */
std::vector<std::vector<Lanes>> spare_registers;

Sides place_in(Sides sides, unsigned number) {
  return {number % sides[0], number / sides[0] % sides[1], number / sides[0] / sides[1]};
}

std::vector<size_t> shuffled(size_t count) {
  std::vector<size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), chance);
  return order;
}

}  // namespace

Warp::Warp(Block& block, Lanes* registers, unsigned first_thread, Sides block_index)
    : block(block),
      kernel_(*block.launch.kernel),
      registers_(registers),
      local_(kLanes * kernel_.local_bytes, kPoison) {
  const Launch& launch = block.launch;
  const size_t lanes = std::min<size_t>(kLanes, volume(launch.block) - first_thread);
  paths_ = {{0, kAllLanes >> (kLanes - lanes)}};
  for (int lane = 0; lane < kLanes; ++lane) {
    const Sides thread = place_in(launch.block, first_thread + lane);
    for (int axis = 0; axis < 3; ++axis) registers_[axis][lane] = thread[axis];
  }
  for (int slot = 3; const Sides sides : {launch.block, block_index, launch.grid}) {
    for (const unsigned side : sides) registers_[slot++].fill(side);
  }
}

Mask Warp::truths(Operand predicate) const {
  const Lanes& values = read(predicate);
  uint64_t mask = 0;
  for (uint64_t lane = 0; lane < kLanes; ++lane) mask |= (values[lane] & 1) << lane;
  return mask;
}

Mask Warp::live() const {
  Mask mask = 0;
  for (const Path& path : paths_) mask |= path.lanes;
  return mask;
}

uint8_t* Warp::locate_anew(uint64_t address, int lane, size_t bytes) {
  const uint64_t window = address & ~(2 * kDeviceBit - 1);
  const auto space = static_cast<Space>(window);
  if (space == Space::kGlobal) {
    recent_ = reachable.find(address, bytes);
    recent_ram_ = ram_at(recent_.address);
    return ram_at(address);
  }
  std::span<uint8_t> memory = space == Space::kShared ? block.shared : block.launch.parameters;
  if (space == Space::kLocal)
    memory = {local_.data() + lane * kernel_.local_bytes, kernel_.local_bytes};
  const Region region{window, memory.size()};
  if (!region.holds(address, bytes)) throw Fault("an access past the end of its state space");
  if (space != Space::kLocal) recent_ = region, recent_ram_ = memory.data();
  return &memory[address - window];
}

/** Joins the paths that have met, and returns the earliest that waits for no other. */
size_t Warp::choose_path() {
  if (paths_.size() == 1) return 0;
  std::ranges::sort(paths_, {}, &Path::pc);
  for (size_t i = paths_.size() - 1; i > 0; --i) {
    if (paths_[i].pc != paths_[i - 1].pc) continue;
    paths_[i - 1].lanes |= paths_[i].lanes;
    paths_.erase(paths_.begin() + i);
  }
  for (size_t i = 0; i < paths_.size(); ++i) {
    const auto [pc, lanes] = paths_[i];
    const Instruction& next = kernel_.code[pc];
    Mask needed = next.flow > Flow::kOfMembers ? kAllLanes : 0;
    if (next.flow == Flow::kOfMembers) needed = read(next.operands.back())[std::countr_zero(lanes)];
    if (!(needed & live() & ~lanes)) return i;
  }
  throw Fault("the threads of a warp wait for each other at different places");
}

/** Runs a path up to its next change of flow. Returns whether the warp may go on. */
bool Warp::follow(size_t index) {
  Path& path = paths_[index];
  const int start = path.pc, next_path = index + 1 < paths_.size() ? paths_[index + 1].pc : -1;
  for (; path.pc != next_path; ++path.pc) {
    const Instruction& instruction = kernel_.code[path.pc];
    // Only choose_path knows whether all who take part have arrived.
    if (instruction.flow >= Flow::kOfMembers && paths_.size() > 1 && path.pc != start) break;
    active = path.lanes;
    if (instruction.guard >= 0) {
      active &= truths({instruction.guard}) ^ (instruction.negated ? kAllLanes : 0);
      if (!active) continue;
    }
    switch (instruction.flow) {
      case Flow::kBranch:
      case Flow::kExit:
        ++path.pc;
        if (!(path.lanes &= ~active)) paths_.erase(paths_.begin() + index);
        if (instruction.flow == Flow::kBranch) paths_.push_back({instruction.target, active});
        return true;
      case Flow::kBarrier:
        state = State::kAtBarrier;
        return false;
      case Flow::kAwaitGrid:
        state = State::kAwaitingGrid;
        ++path.pc;
        return false;
      default:
        try {
          instruction.run(*this, instruction);
        } catch (const Fault& fault) {
          throw Fault(fault.what() + (", at " + std::string(instruction.text)));
        }
        if (instruction.flow != Flow::kPoll) continue;
        ++path.pc;
        return false;
    }
  }
  return true;
}

void Warp::run() {
  while (!paths_.empty()) {
    if (!follow(choose_path())) return;
  }
  state = State::kDone;
}

void Warp::pass_barrier() {
  const Instruction& barrier = kernel_.code[paths_[0].pc++];
  barrier.run(*this, barrier);
  state = State::kReady;
}

Block::Block(Launch& launch, size_t number)
    : launch(launch), shared(launch.kernel->shared_bytes + launch.dynamic_shared_bytes, kPoison) {
  const size_t count = (volume(launch.block) + kLanes - 1) / kLanes;
  if (!spare_registers.empty()) {
    registers_ = std::move(spare_registers.back());
    spare_registers.pop_back();
  }
  registers_.resize(std::max(registers_.size(), count * launch.kernel->registers));
  warps.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    warps.emplace_back(*this, &registers_[i * launch.kernel->registers], i * kLanes,
                       place_in(launch.grid, number));
  }
}

Block::~Block() { spare_registers.push_back(std::move(registers_)); }

void Block::run(bool early) try {
  using enum Warp::State;
  const auto any = [&](Warp::State state) {
    return std::ranges::count(warps, state, &Warp::state) > 0;
  };
  for (;;) {
    for (const size_t i : shuffled(warps.size())) {
      Warp& warp = warps[i];
      while (warp.state == kReady || (warp.state == kAwaitingGrid && !early)) {
        warp.state = kReady;
        warp.run();
        if (warp.state == kReady) break;  // it polls
      }
    }
    if (any(kReady)) continue;
    if (any(kAwaitingGrid) || !any(kAtBarrier)) return;
    for (Warp& warp : warps) {
      if (warp.state == kAtBarrier) warp.pass_barrier();
    }
  }
} catch (const Fault& fault) {
  throw Fault(launch.kernel->name + ": " + fault.what());
}

Grid::Grid(Launch launch) : launch_(std::move(launch)), waiting_(shuffled(volume(launch_.grid))) {}

void Grid::start_early() {
  while (launch_.overlaps && !waiting_.empty() && started_.size() < kEarlyBlocks) {
    started_.push_back(std::make_unique<Block>(launch_, waiting_.back()));
    waiting_.pop_back();
    started_.back()->run(true);
  }
}

void Grid::finish() {
  for (const auto& block : started_) block->run(false);
  for (const size_t number : waiting_) Block(launch_, number).run(false);
}

}  // namespace moraine::simulator

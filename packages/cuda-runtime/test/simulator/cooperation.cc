// The instructions that lanes, warps and kernels do together, and those that steer them.
#include <algorithm>
#include <cstring>

#include "instructions.h"
#include "machine.h"
#include "numbers.h"

namespace moraine::simulator {

namespace {

void nothing(Warp&, const Instruction&) {}

void broadcast(Warp& warp, Operand target, uint64_t value) {
  warp.for_each_lane([&](int lane) { warp.write(target)[lane] = value; });
}

/** `d|p, a, b, c, members`, over a whole warp: c, which could cut it into segments, is ignored. */
template <int (*kSource)(int lane, int b)>
void shuffle(Warp& warp, const Instruction& in) {
  const Lanes values = warp.read(in.operands[2]);
  warp.for_each_lane([&](int lane) {
    const int source = kSource(lane, warp.read(in.operands[3])[lane] & 31);
    const bool valid = source >= 0 && source < kLanes;
    if (valid && !(warp.active >> source & 1)) throw Fault("a shuffle reads an absent lane");
    warp.write(in.operands[0])[lane] = values[valid ? source : lane];
    warp.write(in.operands[1])[lane] = valid;
  });
}

int given_lane(int, int b) { return b; }
int lane_below(int lane, int b) { return lane - b; }
int mirrored_lane(int lane, int b) { return lane ^ b; }

template <class Join>
Meaning reduction(Join) {
  const Handler reduce = [](Warp& warp, const Instruction& in) {
    const Lanes& values = warp.read(in.operands[1]);
    const int first = std::countr_zero(warp.active);
    uint32_t result = values[first];
    warp.for_each_lane([&](int lane) {
      if (lane != first) result = Join{}(result, values[lane]);
    });
    broadcast(warp, in.operands[0], result);
  };
  return {reduce, Flow::kOfMembers};
}

void ballot(Warp& warp, const Instruction& in) {
  broadcast(warp, in.operands[0], warp.truths(in.operands[1]) & warp.active);
}

void any(Warp& warp, const Instruction& in) {
  broadcast(warp, in.operands[0], (warp.truths(in.operands[1]) & warp.active) != 0);
}

void active_mask(Warp& warp, const Instruction& in) {
  broadcast(warp, in.operands[0], warp.active);
}

/** Runs once every warp has arrived, and before any goes on. */
void count_in_block(Warp& warp, const Instruction& in) {
  int count = 0;
  for (const Warp& other : warp.block.warps) {
    count += std::popcount(other.truths(in.operands[2]) & other.live());
  }
  broadcast(warp, in.operands[0], count);
}

/** Some 8 × 8 pieces. Lanes 8i to 8i + 7 name the rows of piece i; four lanes share out a row. */
template <int kPieces, bool kTransposed>
void load_matrices(Warp& warp, const Instruction& in) {
  uint16_t rows[kLanes][8];
  for (int row = 0; row < 8 * kPieces; ++row) {
    std::memcpy(rows[row], warp.locate(in.space, in.operands[kPieces], row, 16), 16);
  }
  for (int i = 0; i < kPieces; ++i) {
    const auto entry = [&](int row, int column) {
      return kTransposed ? rows[8 * i + column][row] : rows[8 * i + row][column];
    };
    for (int lane = 0; lane < kLanes; ++lane) {
      const int row = lane / 4, column = lane % 4 * 2;
      warp.write(in.operands[i])[lane] = pair_of(entry(row, column), entry(row, column + 1));
    }
  }
}

/** d = a · b + c in signed bytes, at 16 × 8 × kDepth. A register has four depths of its lane. */
template <int kDepth>
void multiply_bytes(Warp& warp, const Instruction& in) {
  if (warp.active != kAllLanes) throw Fault("a matrix product in part of a warp");
  constexpr int kHalves = kDepth / 16;
  int8_t a[16][kDepth], b[8][kDepth];
  const auto gather = [&](int operand, int8_t (*rows)[kDepth], int half) {
    const Lanes& words = warp.read(in.operands[operand]);
    for (int lane = 0; lane < kLanes; ++lane) {
      std::memcpy(&rows[lane / 4][16 * half + lane % 4 * 4], &words[lane], 4);
    }
  };
  for (int i = 0; i < 2 * kHalves; ++i) gather(4 + i, a + i % 2 * 8, i / 2);
  for (int i = 0; i < kHalves; ++i) gather(4 + 2 * kHalves + i, b, i);
  Lanes d[4];
  for (int i = 0; i < 4; ++i) {
    const Lanes& c = warp.read(in.operands[4 + 3 * kHalves + i]);
    for (int lane = 0; lane < kLanes; ++lane) {
      const int8_t *row = a[i / 2 * 8 + lane / 4], *column = b[lane % 4 * 2 + i % 2];
      int32_t dot = 0;
      for (int k = 0; k < kDepth; ++k) dot += row[k] * column[k];
      d[i][lane] = static_cast<uint32_t>(c[lane] + dot);
    }
  }
  for (int i = 0; i < 4; ++i) warp.write(in.operands[i]) = d[i];
}

/** d = a · b + c at 16 × 8 × 16, with operands d[4], a[4], b[2] and c[4]. */
template <float (*kDecode)(uint16_t)>
void multiply_matrices(Warp& warp, const Instruction& in) {
  if (warp.active != kAllLanes) throw Fault("a matrix product in part of a warp");
  // A register holds 8 × 8 entries in row-major order, two to a lane.
  float pieces[6][8 * 8], b[16][8];
  for (int i = 0; i < 6; ++i) {
    const Lanes& pairs = warp.read(in.operands[4 + i]);
    for (int lane = 0; lane < kLanes; ++lane) {
      pieces[i][2 * lane] = kDecode(pairs[lane]);
      pieces[i][2 * lane + 1] = kDecode(pairs[lane] >> 16);
    }
  }
  for (int k = 0; k < 16; ++k) {
    for (int column = 0; column < 8; ++column) b[k][column] = pieces[4 + k / 8][8 * column + k % 8];
  }
  float sums[2][8 * 8] = {};
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < 16; ++k) {
      const float a = pieces[row / 8 + k / 8 * 2][row % 8 * 8 + k % 8];
      for (int column = 0; column < 8; ++column) {
        sums[row / 8][row % 8 * 8 + column] += a * b[k][column];
      }
    }
  }
  for (int i = 0; i < 4; ++i) {
    Lanes d = warp.read(in.operands[10 + i]);
    for (int lane = 0; lane < kLanes; ++lane) {
      d[lane] = to_bits(from_bits<float>(d[lane]) + sums[i / 2][2 * lane + i % 2]);
    }
    warp.write(in.operands[i]) = d;
  }
}

}  // namespace

void add_cooperation(InstructionSet& set) {
  using enum Flow;
  set["bra"] = {nothing, kBranch};
  set["ret"] = {nothing, kExit};
  set["activemask.b32"] = {active_mask};
  set["bar.warp"] = {nothing, kOfMembers};
  set["shfl.idx.b32"] = {shuffle<given_lane>, kOfMembers};
  set["shfl.up.b32"] = {shuffle<lane_below>, kOfMembers};
  set["shfl.bfly.b32"] = {shuffle<mirrored_lane>, kOfMembers};
  set["vote.ballot.b32"] = {ballot, kOfMembers};
  set["vote.any.pred"] = {any, kOfMembers};
  set["redux.add.s32"] = reduction([](uint32_t a, uint32_t b) { return a + b; });
  set["redux.min.u32"] = reduction([](uint32_t a, uint32_t b) { return a < b ? a : b; });
  set["redux.max.u32"] = reduction([](uint32_t a, uint32_t b) { return a > b ? a : b; });
  set["ldmatrix.m8n8.x2.b16"] = {load_matrices<2, false>, kOfWarp};
  set["ldmatrix.m8n8.x4.b16"] = {load_matrices<4, false>, kOfWarp};
  set["ldmatrix.m8n8.x4.trans.b16"] = {load_matrices<4, true>, kOfWarp};
  set["mma.m16n8k16.row.col.s32.s8.s8.s32"] = {multiply_bytes<16>, kOfWarp};
  set["mma.m16n8k32.row.col.s32.s8.s8.s32"] = {multiply_bytes<32>, kOfWarp};
  set["mma.m16n8k16.row.col.f32.f16.f16.f32"] = {multiply_matrices<from_half>, kOfWarp};
  set["mma.m16n8k16.row.col.f32.bf16.bf16.f32"] = {multiply_matrices<from_bf16>, kOfWarp};
  set["bar"] = {nothing, kBarrier};
  set["bar.red.popc.u32"] = {count_in_block, kBarrier};
  set["griddepcontrol.launch_dependents"] = {nothing};
  set["griddepcontrol.wait"] = {nothing, kAwaitGrid};
}

}  // namespace moraine::simulator

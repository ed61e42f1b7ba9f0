// A window's projection by a packed matrix, on tensor cores. In each round a team of warps takes a
// strip, and each of its warps a part of the tiles. A warp moves a tile to its registers, and the
// next one arrives while it multiplies.
#pragma once

#include "project_work.cuh"
#include "tile_product.cuh"

namespace moraine {

/** A warp's tiles, on their way through its room in shared memory. */
class TileQueue {
 public:
  SHARED explicit TileQueue(const ProjectWork& work) : tiling_(work.tiling) {
    // After a shuffle the compiler knows that all lanes agree, and spends no registers on the rest.
    const int warp = __shfl_sync(kAllLanes, warpId(), 0);
    const int team = warp / tiling_.parts, tiles = work.matrix.columns / kStripColumns;
    const int strips = ceilDiv(work.matrix.rows, kStripRows),
              stride = tiling_.teams * tiling_.blocks;
    part = warp - team * tiling_.parts;
    begin = part * tiles / tiling_.parts, end = (part + 1) * tiles / tiling_.parts;
    first_strip = team * tiling_.blocks + work.block;
    rounds = team < tiling_.teams ? ceilDiv(strips - first_strip, stride) : 0;
    source_ = work.matrix.data + size_t{1} * (first_strip * tiles + begin) * tiling_.pass_bytes;
    round_bytes_ = stride * tiles * tiling_.pass_bytes;
    room_ = dynamicShared() + warp * tiling_.pass_bytes;
    if (rounds > 0) load(source_, tiling_.pass_bytes);
    prefetchEarly();
  }

  /** Gives tile `number` of this round's strip, and starts to bring the next. */
  template <class Format>
  SHARED PackedTile<Format> take(int round, int number) {
    constexpr int kBytes = Packing<Format>::kBytes;
    loader_.await();
    const PackedTile<Format> tile(room_);
    loader_.vacate();
    const bool is_last = number + 1 == end;
    if (is_last) source_ += round_bytes_;
    if (!is_last || round + 1 < rounds)
      load(source_ + (is_last ? 0 : number + 1 - begin) * kBytes, kBytes);
    return tile;
  }

  int part;
  int begin, end;  // its tiles of a strip
  int first_strip;
  int rounds;

 private:
  SHARED void prefetchEarly() const {
#pragma unroll 1
    for (int round = 0, left = tiling_.early; round < rounds && left > 0;
         ++round, left -= end - begin) {
      prefetchAsWarp(source_ + round * round_bytes_, min(left, end - begin) * tiling_.pass_bytes);
    }
  }

  SHARED void load(const uint8_t* tile, int bytes) {
    loader_.copy(room_, tile, Pieces(0, bytes));
    loader_.close();
  }

  const RowTiling& tiling_;
  const uint8_t* source_;
  int round_bytes_;
  uint8_t* room_;
  Loader<> loader_;
};

/** Each warp's sums of a strip. There are two rounds' worth, so that a round takes one barrier. */
template <int kTokens>
class TeamSums {
 public:
  SHARED explicit TeamSums(uint8_t* room) : room_(reinterpret_cast<float*>(room)) {}

  SHARED float* of(int round, int token, int warp) const {
    return room_ + (round % 2 * kTokens + token) * kTeamSumFloats + kStripRows * warp;
  }

  /** A team adds them up, and stores the results. Half a warp takes a token. */
  SHARED void store(const ProjectWork& work, const TileQueue& queue, int round) const {
    const RowTiling& tiling = work.tiling;
    const int r = laneId() % kStripRows;
    const int row = (queue.first_strip + round * tiling.teams * tiling.blocks) * kStripRows + r;
    if (round >= queue.rounds || row >= work.matrix.rows) return;
#pragma unroll 1
    for (int t = 2 * queue.part + laneId() / kStripRows; t < work.tokens; t += 2 * tiling.parts) {
      const float* parts = of(round, t, warpId() - queue.part) + r;
      float total = 0.0f;
      UNROLL for (int i = 0; i < kMaxTeamWarps; ++i) {
        if (i < tiling.parts) total += parts[kStripRows * i];
      }
#pragma unroll 1
      for (int target = 0; target < work.targets(); ++target) work.store(t, target, row, total);
    }
  }

 private:
  float* const room_;
};

template <int kTokens>
SHARED void projectTiles(const ProjectWork& work, const Activations& x) {
  const RowTiling& tiling = work.tiling;
  TileQueue queue(work);
  const int rooms = (tiling.teams * tiling.parts * tiling.pass_bytes + 127) & ~127;
  const TileInput<kTokens> input(dynamicShared() + rooms, work.matrix.columns, work.tokens);
  const TeamSums<kTokens> team_sums(input.end());
  const int strips = ceilDiv(work.matrix.rows, kStripRows);
  const int rounds = ceilDiv(strips - work.block, tiling.teams * tiling.blocks);

  withPackedFormat(work.matrix.format, [&]<class Format>(Format) {
    using Product = TileProduct<Format, kTokens>;
    const Product product(input);
    awaitInputs();
    work.prepare();
    input.stage(x, work.first_token);
#pragma unroll 1
    for (int round = 0; round < rounds; ++round) {
      if (round < queue.rounds) {
        typename Product::Sums sums = {};
#pragma unroll 1
        for (int tile = queue.begin; tile < queue.end; ++tile) {
          product.add(sums, queue.take<Format>(round, tile), tile);
        }
        float* own = team_sums.of(round, Product::firstToken(), warpId()) + mmaGroup();
        UNROLL for (int i = 0; i < 4; ++i) own[i % 2 * kTeamSumFloats + i / 2 * 8] =
            Product::join(sums, i);
      }
      __syncthreads();
      if (2 * queue.part < work.tokens) team_sums.store(work, queue, round);
    }
  });
}

}  // namespace moraine

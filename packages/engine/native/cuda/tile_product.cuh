// A warp's products of packed tiles with up to kTokens rounded inputs.
//
// The weights under one scale are a unit. A row has four running sums, which take its units in
// turn, and are joined as (s0 + s2) + (s1 + s3). A tensor core has eight columns. With fewer tokens
// than that, each token takes a column for each of several phases, which sees only its own units,
// and zeros in place of the others. One scaling then serves all the phases.
#pragma once

#include "packed_tile.cuh"
#include "rounding.cuh"
#include "scaled_dots.cuh"

namespace moraine {

/**
 * In shared memory: some zeros; each token's codes; and for each pair of tokens the scales of every
 * group, then its totals. Each of those rows is padded by 16 bytes, to change banks.
 */
template <int kTokens>
class TileInput {
 public:
  SHARED TileInput(uint8_t* room, unsigned columns, int tokens)
      : room_(room), columns_(columns), tokens_(tokens) {}

  /** The whole block calls it. It ends with a barrier. */
  SHARED void stage(const Activations& x, int first_token) const {
    if (threadIdx.x < kTileZeros / 4) reinterpret_cast<uint32_t*>(room_)[threadIdx.x] = 0;
    const int t = threadIdx.x % kTokens;
    const uint8_t* source = roundedCodes(x, first_token + t);
    const RunScale* runs = roundedScales(x, first_token + t);
#pragma unroll 1
    for (unsigned group = threadIdx.x / kTokens; group < columns_ / kGroup && t < tokens_;
         group += blockDim.x / kTokens) {
      const float4 both = load4(&runs[2 * group].scale);
      UNROLL for (int i = 0; i < kGroup; i += 16) {
        copyAsync(codes(t) + kGroup * group + i, source + kGroup * group + i);
      }
      scales(t / 2)[group].set(t, both.x);
      (&totals(t / 2)[group].x)[t % 2] = both.x * (__float_as_int(both.y) + __float_as_int(both.w));
    }
    closeCopyGroup();
    awaitCopyGroups<0>();
  }

  /** In other banks than the first four tokens' codes. */
  SHARED const uint8_t* zeros() const { return room_ + 80; }
  SHARED uint8_t* codes(int token) const { return room_ + kTileZeros + token * (columns_ + 16); }
  SHARED PairScales* scales(int pair) const {
    return reinterpret_cast<PairScales*>(codes(tokens_) + pair * (columns_ / 2 + 16));
  }
  SHARED float2* totals(int pair) const {
    return reinterpret_cast<float2*>(scales(pairs())) + pair * (columns_ / kGroup + 2);
  }
  SHARED uint8_t* end() const { return reinterpret_cast<uint8_t*>(totals(pairs())); }
  SHARED int tokens() const { return tokens_; }
  SHARED int pairs() const { return (tokens_ + 1) / 2; }

 private:
  uint8_t* const room_;
  const unsigned columns_;
  const int tokens_;
};

/** Column n has phase n / kTokens of token n % kTokens. Tokens past the last get anything. */
template <class Format, int kTokens>
class TileProduct {
  static constexpr int kPhases = 8 / kTokens;
  static constexpr int kUnitRuns = kScalesRuns<Format> ? 1 : 2;
  static constexpr int kPhaseRuns = kPhases * kUnitRuns;

 public:
  using Sums = float[4 / kPhases][4];

  static SHARED int firstToken() { return 2 * mmaPlace() % kTokens; }
  static SHARED unsigned phase() { return 2 * mmaPlace() / kTokens; }

  SHARED explicit TileProduct(const TileInput<kTokens>& input)
      : scales_(input.scales(ownPair(input)) + phase() * kUnitRuns / 2),
        totals_(input.totals(ownPair(input)) + phase()) {
    // For `loadPieces`, a lane names a column's codes in one of four runs.
    const unsigned column = laneId() % 8, run = laneId() / 8;
    UNROLL for (int i = 0; i < kSources; ++i) {
      const bool sees = (4 * i + run) / kUnitRuns % kPhases == column / kTokens;
      const int token = min(column % kTokens, input.tokens() - 1);
      codes_[i] = (sees ? input.codes(token) : input.zeros()) + 16 * run;
      strides_[i] = sees ? kStripColumns : 0;
    }
  }

  /** `number` is the tile's, in its strip. */
  SHARED void add(Sums& sums, const PackedTile<Format>& tile, int number) const {
    uint4 x;
    int4 dots;
    UNROLL for (int run = 0; run < 16; run += kPhaseRuns == 1 ? 1 : 2) {
      const int source = run / 4 % kSources, first = run - run % kPhaseRuns;
      if (run % 4 == 0) x = loadPieces(codes_[source] + number * strides_[source] + 16 * run);
      const uint32_t* codes = &x.x + run % 4;
      if (run == first) dots = anchors();
      UNROLL for (int term = 0; term < tile.kTerms; ++term) {
        const uint4 weights = tile.codes(run / 2, term);
        dots = kPhaseRuns == 1 ? dotsOfRun(weights, run, codes[0])
                               : mmaBytes(weights, codes[0], codes[1], dots);
      }
      if (run + 2 < first + kPhaseRuns) continue;

      float (&own)[4] = sums[first / kPhaseRuns % (4 / kPhases)];
      const int group = number * (kStripColumns / kGroup) + first / 2;
      const unsigned more = kPhases > 1 ? phase() * kUnitRuns : 0;
      const PairScales by = scales_[group];
      addDots(own, dots, by, tile.scale(0, first, more), tile.scale(1, first, more));
      if constexpr (Format::kHasMin) {
        addMinima(own, totals_[group], tile.min(0, first, more), tile.min(1, first, more));
      }
    }
  }

  /** Entry i of a lane's four results, as in mma.cuh. All phases get it. */
  static SHARED float join(const Sums& sums, int i) {
    float sum = sums[0][i];
    if constexpr (kPhases == 1) sum = (sum + sums[2][i]) + (sums[1][i] + sums[3][i]);
    if constexpr (kPhases == 2) sum += sums[1][i];
    if constexpr (kPhases >= 2) sum += __shfl_xor_sync(kAllLanes, sum, 2);
    if constexpr (kPhases == 4) sum += __shfl_xor_sync(kAllLanes, sum, 1);
    return sum * PackedTile<Format>::kUnit;
  }

 private:
  /** Who sees which run repeats after four runs, or after eight. */
  static constexpr int kSources = kPhaseRuns > 4 ? 2 : 1;

  static SHARED int ownPair(const TileInput<kTokens>& input) {
    return min(firstToken() / 2, input.pairs() - 1);
  }

  const PairScales* const scales_;
  const float2* const totals_;
  const uint8_t* codes_[kSources];
  int strides_[kSources];
};

}  // namespace moraine

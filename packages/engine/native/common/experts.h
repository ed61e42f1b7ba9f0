// The mixture-of-experts operation, its view of the expert cache, and the mailbox through which
// the GPU hands misses to the CPU in the middle of a window.
#pragma once

#include "ops.h"

namespace moraine {

constexpr int kMaxUsed = 16;
constexpr int kMaxRoutes = kMaxWindow * kMaxUsed;
constexpr int kMaxSpares = 512;

/** One of an expert's three matrices, for all the experts of a layer. */
struct ExpertPart {
  Matrix matrix;        // of expert 0, in the mapped file; only the host may follow its `data`
  int64_t file_stride;  // from one expert to the next, there
  int64_t offset;       // within the expert's block of the cache, a multiple of 16
};
REFLECT(ExpertPart, matrix, file_stride, offset);

/** A layer's routed experts. Expert e is block first_block + e of the cache. */
struct ExpertBank {
  ExpertPart gate;
  ExpertPart up;
  ExpertPart down;
  int32_t experts;
  int32_t first_block;
  int32_t block_bytes;
  int32_t index;  // among the model's banks
};
REFLECT(ExpertBank, gate, up, down, experts, first_block, block_bytes, index);

/** Empty slots of one size, which a window may fill in order. */
struct Spares {
  int32_t offered;
  int32_t taken;
  uint64_t slots[kMaxSpares];
};
REFLECT(Spares, offered, taken, slots);

/** An entry of the device table is a slot's address, pinned RAM's plus this, or 0: out of reach. */
constexpr uint64_t kInHostMemory = 1;

/**
 * Of a layer's m distinct experts that are not in a slot, the first fetch_counts[m] that are within
 * reach are copied to spare slots, while those last, and noted in `fetched`: its first entry
 * counts the blocks after it. The CPU reads the others where the host table says, or in the file.
 */
struct CacheView {
  const uint64_t* device_table;  // null without a cache
  const uint64_t* host_table;
  Spares* spares;               // null if nothing is to be fetched
  const uint8_t* fetch_counts;  // [kMaxRoutes + 1]
  int32_t* fetched;
};
REFLECT(CacheView, device_table, host_table, spares, fetch_counts, fetched);

/** An expert that every token uses. `gate` has no rows if there is none. */
struct SharedExpert {
  Matrix gate;
  Matrix up;
  Matrix down;
  const float* logits;  // [tokens]; its share is their sigmoid, or 1 if null
};
REFLECT(SharedExpert, gate, up, down, logits);

/**
 * A token's routes are its `used` best logits in falling order (the lower index on a tie), and
 * their shares the softmax of those. y starts at 0 and takes fmaf(share, expert(x), y) for each
 * route in order, then for the shared expert, and is added to the residual. See exact.h.
 */
struct ExpertsArgs {
  const float* x;
  const float* logits;  // [tokens, bank.experts]
  ExpertBank bank;
  SharedExpert shared;
  CacheView cache;
  Residual residual;
  int32_t* routes;  // [tokens, used], written for the host
  float* shares;    // the same
  int32_t tokens;
  int32_t used;
};
REFLECT(ExpertsArgs, x, logits, bank, shared, cache, residual, routes, shares, tokens, used);

/** Route r belongs to token r / used. */
struct Miss {
  int32_t expert;
  int32_t route;
};

/** Some routes' experts, for a GPU that computes the others: outputs[i] belongs to misses[i]. */
struct MissedExpertsArgs {
  const float* x;
  ExpertBank bank;
  const uint64_t* host_table;
  const Miss* misses;  // those of one expert are neighbours
  float* outputs;
  int32_t* done;  // set to 1 once they are written
  int32_t count;
  int32_t tokens;
  int32_t used;
};
REFLECT(MissedExpertsArgs, x, bank, host_table, misses, outputs, done, count, tokens, used);

/**
 * Lives in pinned RAM. The GPU writes the request and the tokens' inputs, then a new ticket to
 * `posted`. The CPU writes each missed route's output, then that ticket to `served`.
 */
struct Mailbox {
  alignas(128) uint32_t posted;
  int32_t bank;
  int32_t used;
  int32_t count;
  Miss misses[kMaxRoutes];  // those of one expert are neighbours
  alignas(128) uint32_t served;
  alignas(128) uint32_t timed_out;  // set by the GPU when it gave up waiting
};
REFLECT(Mailbox, posted, served, timed_out);

/** Both sides' view of the hand-off, each with its own addresses. */
struct HandOff {
  Mailbox* mailbox;
  float* inputs;   // [kMaxWindow, width]
  float* outputs;  // [kMaxRoutes, width]
};
REFLECT(HandOff, mailbox, inputs, outputs);

}  // namespace moraine

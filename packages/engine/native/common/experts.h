// The mixture-of-experts operation, its view of the expert cache, and the mailbox through which
// the GPU hands misses to the CPU in the middle of a window.
#pragma once

#include "ops.h"

namespace moraine {

constexpr int kMaxExperts = 1024;  // to a layer, on CUDA
constexpr int kMaxUsed = 16;
constexpr int kMaxRoutes = kMaxWindow * kMaxUsed;
constexpr int kMaxSpares = 512;
constexpr int kMaxSpareBuffers = 256;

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
 * Of a layer's m distinct experts that are not in a slot, a GPU copies the first fetch_counts[m]
 * that are within reach to spare slots, while those last, and notes them in `fetched`: its first
 * entry counts the blocks after it. The CPU finds the others by the host table, or in the file.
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
REFLECT(Miss, expert, route);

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
REFLECT(Mailbox, posted, bank, used, count, misses, served, timed_out);

/** Both sides' view of the hand-off, each with its own addresses. */
struct HandOff {
  Mailbox* mailbox;
  float* inputs;              // a row for each token
  float* outputs;             // a row for each route
  int32_t wait_milliseconds;  // after which the GPU gives up
};
REFLECT(HandOff, mailbox, inputs, outputs, wait_milliseconds);

/** The CPU's share of a prefill chunk, in the serial order: outputs[i] belongs to misses[i]. */
struct MissedExpertsArgs {
  const float* x;
  ExpertBank bank;
  const uint64_t* host_table;
  const Miss* misses;  // those of one expert are neighbours
  float* outputs;
  int32_t count;
  int32_t tokens;
  int32_t used;
};
REFLECT(MissedExpertsArgs, x, bank, host_table, misses, outputs, count, tokens, used);

/** Empty RAM buffers of one size. A window reads experts into them in order, and notes which. */
struct SpareBuffers {
  int32_t block_bytes;
  int32_t offered;
  int32_t taken;
  uint64_t buffers[kMaxSpareBuffers];
  int32_t blocks[kMaxSpareBuffers];
};
REFLECT(SpareBuffers, block_bytes, offered, taken, buffers, blocks);

/** Where the CPU finds a window's misses: in RAM, or else by reading them from the file. */
struct HostTiers {
  const uint64_t* host_table;
  const void* copy_function;  // a CopyFunction of cpu/file_reads.h
  SpareBuffers* spares;       // [pools]
  uint8_t* overflow;          // for when those run out: room for the experts of one request
  int32_t pools;
};
REFLECT(HostTiers, host_table, copy_function, spares, overflow, pools);

}  // namespace moraine

// Computes the experts that the GPU posts in the mailbox, while the GPU waits.
//
// No thread leads: each one polls the mailbox, reads the request and rounds the inputs for itself.
// They meet after reading any experts that are not in RAM, and between an expert's hidden layer and
// its down projection. Whoever finishes last answers.
#pragma once

#include "backoff.h"
#include "file_reads.h"
#include "kernels.h"

namespace moraine::cpu {

struct Served {
  int requests = 0;
  int routes = 0;
  int experts = 0;
  Microseconds time{0};  // without that of the reads
  size_t read_bytes = 0;
  Microseconds read_time{0};
  std::string failure;  // of a read. Its request was answered all the same, with nonsense
};

class MissServer {
 public:
  MissServer(const Kernels& kernels, int threads, HandOff hand_off, std::vector<ExpertBank> banks,
             HostTiers tiers);

  /** Works on the posted request, if that is new to this thread, and tells whether it was. */
  bool poll(int thread);

  /** Call when the GPU waits no more. Drops a request that it gave up on, and gives the totals. */
  Served finish();

 private:
  class Request;

  /** What one thread prepares for itself. */
  struct alignas(kLinePair) Workspace {
    uint64_t seen = 0;
    uint8_t* gate_inputs;  // [kMaxWindow]
    uint8_t* up_inputs;    // [kMaxWindow]
    uint8_t* down_inputs;  // [kMaxWindow]
    float* ups;            // [kMaxWindow, hidden]
  };

  /** Ends the round, if nobody has, and calls `body` before the next can start. */
  template <class Body>
  bool close(uint64_t round, Body&& body);

  const Kernels& kernels_;
  const HandOff hand_off_;
  const std::vector<ExpertBank> banks_;
  const HostTiers tiers_;

  Scratch memory_;
  size_t input_bytes_ = 0;
  size_t hidden_width_ = 0;
  float* hidden_;  // [kMaxRoutes, hidden], in the order of the misses
  std::vector<Workspace> workspaces_;
  Phase reading_;
  Phase activation_;
  Phase projection_;

  /** Odd while a request may be worked on, and even for the moment in which one is closed. */
  alignas(kLinePair) std::atomic<uint64_t> round_{1};
  Served served_;  // touched only in that moment
  std::mutex failure_mutex_;
  std::string failure_;
};

}  // namespace moraine::cpu

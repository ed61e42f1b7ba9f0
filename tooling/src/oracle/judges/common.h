// What the judges share: llama.cpp at its most exact, and results as files of floats.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "llama.h"

constexpr int kBatch = 512;

inline void require(bool holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "llama.cpp could not %s\n", what);
  exit(1);
}

inline void append(std::ofstream& file, const float* values, size_t count) {
  file.write(reinterpret_cast<const char*>(values), count * sizeof(float));
}

inline llama_context_params exactContext() {
  llama_context_params params = llama_context_default_params();
  params.n_ctx = 8192;
  params.n_batch = params.n_ubatch = kBatch;
  params.n_threads = params.n_threads_batch = 1;
  params.type_k = params.type_v = GGML_TYPE_F32;
  params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
  return params;
}

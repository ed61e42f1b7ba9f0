packages:
  - packages/*
  - tooling
verifyDepsBeforeRun: install
ignoredBuiltDependencies:
  - esbuild
  - node-llama-cpp
# llama.cpp judges our results on the CPU; its GPU builds weigh hundreds of megabytes.
ignoredOptionalDependencies:
  - "@node-llama-cpp/*-cuda"
  - "@node-llama-cpp/*-cuda-ext"
  - "@node-llama-cpp/*-vulkan"

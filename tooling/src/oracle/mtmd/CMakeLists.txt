# The judge of pictures, against the llama.cpp source in LLAMA_SOURCE. ../mtmd.ts builds it.

cmake_minimum_required(VERSION 3.21)
project(judge C CXX)

set(LLAMA_BUILD_MTMD ON CACHE BOOL "")
add_subdirectory(${LLAMA_SOURCE} llama EXCLUDE_FROM_ALL)
# Only ggml's kernels need to be fast, and the rest builds far sooner so.
target_compile_options(llama PRIVATE -O0)
target_compile_options(mtmd PRIVATE -O0)

add_executable(judge judge.cc)
target_compile_features(judge PRIVATE cxx_std_20)
target_link_libraries(judge PRIVATE mtmd)

# The judges, against the llama.cpp source in LLAMA_SOURCE. ../judges.ts builds them.

cmake_minimum_required(VERSION 3.21)
project(judges C CXX)

set(LLAMA_BUILD_MTMD ON CACHE BOOL "")
add_subdirectory(${LLAMA_SOURCE} llama EXCLUDE_FROM_ALL)
# Only ggml's kernels need to be fast, and the rest builds far sooner so.
target_compile_options(llama PRIVATE -O0)
target_compile_options(mtmd PRIVATE -O0)

set(CMAKE_CXX_STANDARD 20)
add_executable(pictures pictures.cc)
target_link_libraries(pictures PRIVATE mtmd)

add_executable(drafts drafts.cc)
target_include_directories(drafts PRIVATE ${LLAMA_SOURCE}/src)
target_link_libraries(drafts PRIVATE llama)

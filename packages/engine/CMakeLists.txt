# Builds build/Release/engine.node, the CPU kernels, and with an nvcc the CUDA kernels.

cmake_minimum_required(VERSION 3.21)
project(engine CXX)

include(../../tooling/config/addon.cmake)
include(cmake/codebooks.cmake)
include(cmake/cuda.cmake)

set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Most files take less time to compile than their headers do.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

include_directories(${generated})

# A contracted multiply and add would round differently from the GPU: see native/common/exact.h.
add_compile_options(-O3 -ffp-contract=off -fno-math-errno)
if(sanitizers)
  add_compile_options(${sanitizers} -O1 -g1)
  # See native/cpu/kernels/simd.h.
  set_source_files_properties(native/cpu/kernels/matrix.cc PROPERTIES COMPILE_OPTIONS -fno-inline)
endif()

file(GLOB sources CONFIGURE_DEPENDS native/addon/*.cc native/cpu/*.cc)
list(FILTER sources EXCLUDE REGEX "/os_[a-z]+\\.cc$")
add_library(base OBJECT ${sources} native/cpu/os_${system}.cc)
target_compile_definitions(base PRIVATE NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS)
set_source_files_properties(native/addon/layouts.cc native/cpu/kernels/matrix.cc
  native/cpu/os_windows.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_addon(engine)
target_link_libraries(engine PRIVATE base)

# The kernels, once for each instruction set. Where several objects hold a copy of some inline
# function, the linker keeps the first, so the sets are listed from the plainest up.
file(GLOB kernel_sources CONFIGURE_DEPENDS native/cpu/kernels/*.cc)
function(add_kernels set)
  add_library(${set} OBJECT ${kernel_sources})
  target_compile_definitions(${set} PRIVATE MORAINE_SET=${set})
  target_compile_options(${set} PRIVATE ${ARGN})
  target_link_libraries(engine PRIVATE ${set})
endfunction()

add_kernels(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c -mtune=skylake)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mtune=skylake-avx512
    -mprefer-vector-width=512)
  add_kernels(avx2 ${avx2})
  add_kernels(avxvnni ${avx2} -mavxvnni)
  add_kernels(avx512 ${avx512})
  add_kernels(avx512vnni ${avx512} -mavx512vnni)
endif()

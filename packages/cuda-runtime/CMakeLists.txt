cmake_minimum_required(VERSION 3.21)
project(cuda_runtime CXX)

include(../../tooling/config/addon.cmake)
if(sanitizers)
  add_compile_options(${sanitizers} -g)
endif()

add_addon(cuda_runtime
  native/addon.cc native/bulk.cc native/driver.cc native/files.cc native/os_${system}.cc)
if(WIN32)
  target_link_libraries(cuda_runtime PRIVATE winmm)
else()
  target_link_libraries(cuda_runtime PRIVATE ${CMAKE_DL_LIBS})
  # Its signal handler must outlive a worker that loaded it.
  target_link_options(cuda_runtime PRIVATE -z nodelete)

  # For the tests: a disk that misbehaves.
  add_library(flaky_disk MODULE test/flaky_disk.cc)
  set_target_properties(flaky_disk PROPERTIES PREFIX "")
  target_link_libraries(flaky_disk PRIVATE ${CMAKE_DL_LIBS})
endif()

# For the tests: a simulated GPU and, given a toolkit, a check of our declarations. The simulator
# runs only where it was built, and its integers wrap as a GPU's do.
list(APPEND simulator arithmetic assembler cooperation driver fatbin machine memory_access ptx)
list(TRANSFORM simulator REPLACE ".+" "test/simulator/\\0.cc")
add_library(simulated_gpu MODULE ${simulator})
set_target_properties(simulated_gpu PROPERTIES PREFIX "" UNITY_BUILD ON)
target_include_directories(simulated_gpu PRIVATE native)
target_compile_options(simulated_gpu PRIVATE -march=native -fwrapv -ffp-contract=off -fno-math-errno
  -fno-trapping-math -fno-semantic-interposition)

if(NVCC)
  get_filename_component(toolkit "${NVCC}/../.." ABSOLUTE)
  find_path(CUDA_HEADERS cuda.h PATHS "${toolkit}" NO_DEFAULT_PATH NO_CACHE
    PATH_SUFFIXES include "targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include")
endif()
if(CUDA_HEADERS)
  target_sources(simulated_gpu PRIVATE test/simulator/driver_check.cc)
  target_include_directories(simulated_gpu SYSTEM PRIVATE "${CUDA_HEADERS}")
endif()

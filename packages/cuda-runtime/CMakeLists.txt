cmake_minimum_required(VERSION 3.21)
project(cuda_runtime CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
add_compile_options(-Wall -Wextra)
if("$ENV{MORAINE_WERROR}" STREQUAL "1")
  add_compile_options(-Werror)
endif()
if("$ENV{MORAINE_SANITIZE}" STREQUAL "1")
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -g)
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(Threads REQUIRED)

add_library(cuda_runtime MODULE
  native/addon.cc native/bulk.cc native/driver.cc native/files.cc native/os.cc ${CMAKE_JS_SRC})
set_target_properties(cuda_runtime PROPERTIES PREFIX "" SUFFIX ".node" CXX_VISIBILITY_PRESET hidden)
target_include_directories(cuda_runtime SYSTEM PRIVATE ${CMAKE_JS_INC})
target_compile_definitions(cuda_runtime PRIVATE NAPI_VERSION=8 NAPI_CPP_EXCEPTIONS
  NODE_ADDON_API_CPP_EXCEPTIONS_ALL)
target_link_libraries(cuda_runtime PRIVATE ${CMAKE_JS_LIB} ${CMAKE_DL_LIBS} Threads::Threads)
# Its signal handler must outlive a worker that loaded it.
target_link_options(cuda_runtime PRIVATE -z nodelete)

# For the tests: a disk that misbehaves.
add_library(flaky_disk MODULE test/flaky_disk.cc)
set_target_properties(flaky_disk PROPERTIES PREFIX "")
target_link_libraries(flaky_disk PRIVATE ${CMAKE_DL_LIBS})

# For the tests: a simulated GPU and, given a toolkit, a check of our declarations. The simulator
# runs only where it was built, and its integers wrap as a GPU's do.
list(APPEND simulator arithmetic assembler cooperation driver fatbin machine memory_access ptx)
list(TRANSFORM simulator REPLACE ".+" "test/simulator/\\0.cc")
add_library(simulated_gpu MODULE ${simulator})
set_target_properties(simulated_gpu PROPERTIES PREFIX "" UNITY_BUILD ON)
target_include_directories(simulated_gpu PRIVATE native)
target_compile_options(simulated_gpu PRIVATE -march=native -fwrapv -ffp-contract=off -fno-math-errno
  -fno-trapping-math -fno-semantic-interposition)

find_program(NVCC nvcc HINTS ENV CUDA_PATH ENV CUDA_HOME PATHS /usr/local/cuda /opt/cuda
  PATH_SUFFIXES bin NO_CACHE)
if(NVCC)
  get_filename_component(toolkit "${NVCC}/../.." ABSOLUTE)
  find_path(CUDA_HEADERS cuda.h PATHS "${toolkit}" NO_DEFAULT_PATH NO_CACHE
    PATH_SUFFIXES include "targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include")
endif()
if(CUDA_HEADERS)
  target_sources(simulated_gpu PRIVATE test/simulator/driver_check.cc)
  target_include_directories(simulated_gpu SYSTEM PRIVATE "${CUDA_HEADERS}")
endif()

# What the two addons' builds share. The variables are in docs/contributing.md.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
add_compile_options(-Wall -Wextra)
if("$ENV{MORAINE_WERROR}" STREQUAL "1")
  add_compile_options(-Werror)
endif()
if("$ENV{MORAINE_SANITIZE}" STREQUAL "1")
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(${sanitizers})
endif()

find_package(Threads REQUIRED)
add_compile_definitions(NAPI_VERSION=8 NAPI_CPP_EXCEPTIONS NODE_ADDON_API_CPP_EXCEPTIONS_ALL)
include_directories(SYSTEM ${CMAKE_JS_INC})
link_libraries(Threads::Threads)

if(WIN32)
  set(system windows)
  set(addon_suffix .win32.node)
  add_compile_definitions(_WIN32_WINNT=0x0A00 NOMINMAX)
  # MinGW cannot align the stack for AVX, so vectors that spill there need unaligned moves.
  add_compile_options(-Wa,-muse-unaligned-vector-move)
  add_link_options(-static -s)
else()
  set(system linux)
  set(addon_suffix .node)
  # Sets NVCC and the GPUs to compile for, if `pnpm build` has chosen any.
  include(${CMAKE_CURRENT_LIST_DIR}/../../.cache/nvcc.cmake OPTIONAL)
endif()

function(add_addon name)
  add_library(${name} MODULE ${ARGN})
  set_target_properties(${name} PROPERTIES PREFIX "" SUFFIX ${addon_suffix} CXX_VISIBILITY_PRESET hidden)
  target_link_libraries(${name} PRIVATE ${CMAKE_JS_LIB})
endfunction()

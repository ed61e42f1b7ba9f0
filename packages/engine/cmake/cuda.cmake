# Compiles each native/cuda/NAME.cu to build/Release/NAME.fatbin, if there is an nvcc.
#
# MORAINE_CUDA_ARCHS is a list such as "80;90", or "all". The default is this machine's GPUs. With
# none, or with one that is newer than nvcc, it is sm_90 and PTX that any supported card can compile.

find_program(NVCC nvcc HINTS ENV CUDA_PATH ENV CUDA_HOME PATH_SUFFIXES bin NO_CACHE)
execute_process(COMMAND ${NVCC} --version OUTPUT_VARIABLE about)
if(NOT about MATCHES "release (1[2-9]|[2-9][0-9])\\.")
  message(NOTICE "No nvcc 12.0 or later is in PATH, CUDA_PATH or CUDA_HOME: this build is CPU-only")
  # Kernels of an earlier build could disagree with this one about their arguments.
  file(GLOB stale ${CMAKE_BINARY_DIR}/Release/*.fatbin)
  if(stale)
    file(REMOVE ${stale})
  endif()
  return()
endif()

set(ptx "")
if("$ENV{MORAINE_CUDA_ARCHS}" STREQUAL "all")
  set(archs 80 86 89 90 120)
  set(ptx 80 90)
elseif("$ENV{MORAINE_CUDA_ARCHS}" MATCHES "^[0-9]+([;, ][0-9]+)*$")
  string(REGEX MATCHALL "[0-9]+" archs "$ENV{MORAINE_CUDA_ARCHS}")
elseif(NOT "$ENV{MORAINE_CUDA_ARCHS}" STREQUAL "")
  message(FATAL_ERROR
    "MORAINE_CUDA_ARCHS is \"$ENV{MORAINE_CUDA_ARCHS}\"; it must be \"all\" or a list such as \"80;90\"")
else()
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
    OUTPUT_VARIABLE capabilities RESULT_VARIABLE failed ERROR_QUIET)
  string(REGEX MATCHALL "([89]|[1-9][0-9])\\.[0-9]" archs "${capabilities}")
  string(REPLACE "." "" archs "${archs}")
  execute_process(COMMAND ${NVCC} --list-gpu-code OUTPUT_VARIABLE known)
  foreach(arch IN LISTS archs)
    if(NOT known MATCHES "sm_${arch}\n")
      set(failed TRUE)
    endif()
  endforeach()
  if(failed OR NOT archs)
    set(archs 90)
    set(ptx 80 90)
  endif()
endif()
list(REMOVE_DUPLICATES archs)

set(flags -std=c++20 -O3 --fmad=false --expt-relaxed-constexpr -Xfatbin=-compress-all
  -I${generated})
foreach(arch IN LISTS archs)
  list(APPEND flags -gencode=arch=compute_${arch},code=sm_${arch})
endforeach()
# Cards from sm_90 on overlap launches, so they must not fall back on PTX that lacks the waits.
foreach(arch IN LISTS ptx)
  list(APPEND flags -gencode=arch=compute_${arch},code=compute_${arch})
endforeach()
if("$ENV{MORAINE_WERROR}" STREQUAL "1")
  list(APPEND flags -Werror=all-warnings)
endif()

file(GLOB kernels CONFIGURE_DEPENDS native/cuda/*.cu)
file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/Release)
set(fatbins "")
foreach(source IN LISTS kernels)
  cmake_path(GET source STEM name)
  set(fatbin ${CMAKE_BINARY_DIR}/Release/${name}.fatbin)
  set(depfile ${CMAKE_BINARY_DIR}/${name}.fatbin.d)
  add_custom_command(OUTPUT ${fatbin}
    COMMAND ${NVCC} -fatbin ${flags} -MD -MF ${depfile} -o ${fatbin} ${source}
    DEPENDS ${source}
    DEPFILE ${depfile}
    COMMENT "Compiling ${name}.cu"
    VERBATIM)
  list(APPEND fatbins ${fatbin})
endforeach()
add_custom_target(fatbins ALL DEPENDS ${fatbins})

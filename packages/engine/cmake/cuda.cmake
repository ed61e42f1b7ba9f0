# Compiles each native/cuda/NAME.cu to build/Release/NAME.fatbin, with the nvcc and for the GPUs
# that tooling/src/ship/nvcc.ts has chosen.

if(NOT NVCC)
  # Kernels of an earlier build could disagree with this one about their arguments.
  file(GLOB stale ${CMAKE_BINARY_DIR}/Release/*.fatbin)
  if(stale)
    file(REMOVE ${stale})
  endif()
  return()
endif()

# With _GNU_SOURCE, glibc from 2.41 on declares functions that clash with CUDA's own.
set(flags -std=c++20 -O3 --fmad=false --expt-relaxed-constexpr -Xfatbin=-compress-all
  -U_GNU_SOURCE -D_DEFAULT_SOURCE -I${generated})
foreach(arch IN LISTS CUDA_MACHINE_CODE)
  list(APPEND flags -gencode=arch=compute_${arch},code=sm_${arch})
endforeach()
foreach(arch IN LISTS CUDA_PTX)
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

# A kernel whose source is gone would still be packed and loaded.
file(GLOB stale ${CMAKE_BINARY_DIR}/Release/*.fatbin)
list(REMOVE_ITEM stale ${fatbins})
if(stale)
  file(REMOVE ${stale})
endif()

# Builds build/Release/engine.node, the CPU kernels, and where nvcc is found the CUDA kernels.
#
#   MORAINE_WERROR=1     warnings are errors
#   MORAINE_SANITIZE=1   the addon runs under ASan and UBSan
#   MORAINE_CUDA_ARCHS   see cmake/cuda.cmake

cmake_minimum_required(VERSION 3.21)
project(engine CXX)

include(cmake/cuda.cmake)

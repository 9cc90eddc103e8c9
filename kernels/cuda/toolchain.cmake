# Enables CUDA where nvcc is found. CMAKE_CUDA_ARCHITECTURES (such as "80;90") chooses the GPUs to build for.
# It defaults to those in this machine, or with none to every release architecture that nvcc knows.
find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda /opt/cuda
             PATH_SUFFIXES bin)
if(NOT CMAKE_CUDA_COMPILER)
  message(STATUS "No nvcc: building for the CPU only")
  return()
endif()

execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-arch OUTPUT_VARIABLE listed)
string(REGEX MATCHALL "[0-9]+" known "${listed}")
string(REGEX MATCHALL "[0-9]+" wanted "${CMAKE_CUDA_ARCHITECTURES}")
if(NOT wanted)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE present ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" wanted "${present}")
  string(REPLACE "." "" wanted "${wanted}")
endif()
if(NOT wanted)
  set(wanted 75 80 89 90 120)
  set(needs_ptx ON)
endif()
list(REMOVE_DUPLICATES wanted)
list(FILTER wanted EXCLUDE REGEX "^([1-6][0-9]|7[0-4])$")
if(NOT wanted)
  message(STATUS "The kernels need compute capability 7.5 or later: building for the CPU only")
  return()
endif()

# CMake before 3.26 cannot name sm_90a, so the flags are written out.
set(MINF_GENCODE "")
foreach(architecture IN LISTS wanted)
  if(NOT architecture IN_LIST known)
    set(needs_ptx ON)
    continue()
  elseif(architecture EQUAL 90)
    set(architecture 90a)
  endif()
  list(APPEND MINF_GENCODE -gencode=arch=compute_${architecture},code=sm_${architecture})
endforeach()
# The driver compiles this for any later GPU.
if(needs_ptx)
  list(APPEND MINF_GENCODE -gencode=arch=compute_90,code=compute_90)
endif()

set(CMAKE_CUDA_ARCHITECTURES OFF)
enable_language(CXX CUDA)
find_package(CUDAToolkit 12 REQUIRED)

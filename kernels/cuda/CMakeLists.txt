add_subdirectory(tuning)

if(NOT MINF_GENCODE)
  add_library(minf_cuda STATIC absent.c tuning/tuning_absent.c)
  target_link_libraries(minf_cuda PUBLIC minf_kernels minf_nvrtc)
  return()
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cu)
add_library(minf_cuda STATIC ${sources})
target_link_libraries(minf_cuda PUBLIC minf_kernels minf_nvrtc PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
set_target_properties(minf_cuda PROPERTIES CUDA_STANDARD 17 CUDA_VISIBILITY_PRESET hidden)
target_compile_definitions(minf_cuda PRIVATE CUDA_LIBRARY_FOLDER="${CUDAToolkit_LIBRARY_DIR}")
target_compile_options(minf_cuda PRIVATE ${MINF_GENCODE} -Xcompiler=-Wall,-Wextra,-fno-exceptions
                       $<$<BOOL:${MINF_WERROR}>:--Werror=all-warnings -Xcompiler=-Werror>)

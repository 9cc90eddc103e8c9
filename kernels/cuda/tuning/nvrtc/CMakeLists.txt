# Run-time compilation. It is plain C that needs no toolkit to build, so every build has it and can test it.
file(GLOB headers CONFIGURE_DEPENDS *.cuh ../../*.cuh ../../*/*.cuh ../../../*.h ${PROJECT_SOURCE_DIR}/engine/base/*.h)
add_custom_command(OUTPUT sources.c DEPENDS embed.cmake ${headers}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DPROGRAM=kernels/cuda/tuning/nvrtc/specialised.cuh
          -DOUT=sources.c -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake)
add_library(minf_nvrtc STATIC kernel_cache.c compiler.c ${CMAKE_CURRENT_BINARY_DIR}/sources.c)
target_link_libraries(minf_nvrtc PUBLIC minf_tuning PRIVATE Threads::Threads)

# Code from a later major version than the runtime's may need a later driver.
set(name libnvrtc.so)
if(MINF_GENCODE)
  set(name libnvrtc.so.${CUDAToolkit_VERSION_MAJOR})
endif()
target_compile_definitions(minf_nvrtc PRIVATE NVRTC_NAME="${name}" NVRTC_FOLDER="${CUDAToolkit_LIBRARY_DIR}")

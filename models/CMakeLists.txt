file(GLOB sources CONFIGURE_DEPENDS *.c load/*.c)
add_library(minf_models STATIC ${sources})
target_link_libraries(minf_models PUBLIC minf_checkpoint minf_kernels)

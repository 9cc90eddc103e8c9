# minf_engine is the library as an archive, for the program and the tests. mini_infer is the shared library,
# which exports the public header's functions and nothing else.
add_subdirectory(grammar)
file(GLOB sources CONFIGURE_DEPENDS *.c api/*.c)
add_library(minf_engine STATIC ${sources})
set_source_files_properties(api/status.c PROPERTIES COMPILE_DEFINITIONS MINF_VERSION="${PROJECT_VERSION}")
set(engine_libraries minf_grammar minf_models minf_chat minf_tokenizer minf_hub minf_json minf_cpu minf_cuda minf_kernels)
target_include_directories(minf_engine INTERFACE include)
target_link_libraries(minf_engine PUBLIC ${engine_libraries})

add_library(mini_infer SHARED $<TARGET_OBJECTS:minf_engine>)
add_library(mini_infer::mini_infer ALIAS mini_infer)
target_include_directories(mini_infer INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(mini_infer PRIVATE ${engine_libraries})
target_link_options(mini_infer PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map)
set_target_properties(mini_infer PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION 0 LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map)

minf_test(test_tune_file SOURCES test_file.c LIBRARIES minf_tuning Threads::Threads)
minf_test(test_tune_cache SOURCES test_cache.c LIBRARIES minf_nvrtc)

if(NOT MINF_LAB)
  return()
endif()

minf_test(test_tune_search SOURCES test_search.c LIBRARIES minf_tune)
minf_test(test_tune_shapes_gpu SOURCES test_shapes.c LIBRARIES minf_tune minf_op_harness minf_cuda)
target_compile_definitions(test_tune_shapes_gpu PRIVATE ON_GPU=1)
if(TARGET minf_emulator)
  enable_language(CXX)
  minf_test(test_tune_shapes_emulated SOURCES test_shapes.c LIBRARIES minf_tune minf_op_harness minf_emulator)
  target_compile_definitions(test_tune_shapes_emulated PRIVATE ON_GPU=0)
endif()

# The whole program with the emulator for its GPU, which test_emulated.py and test_tune.py in tests/cli run.
if(TARGET minf_emulator AND NOT MINF_GENCODE)
  add_executable(mini-infer-emulated $<TARGET_OBJECTS:mini-infer>)
  target_link_libraries(mini-infer-emulated PRIVATE minf_emulator $<TARGET_PROPERTY:mini-infer,LINK_LIBRARIES>)
  add_dependencies(mini-infer-emulated mini-infer)
endif()

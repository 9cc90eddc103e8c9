# These programs need no cmocka, so that they can be copied to another machine and run there.
add_executable(test_ops_cuda test_ops_cuda.c)
target_link_libraries(test_ops_cuda PRIVATE minf_op_harness minf_cuda)
add_test(NAME test_ops_gpu COMMAND test_ops_cuda)
set_tests_properties(test_ops_gpu PROPERTIES SKIP_RETURN_CODE 77)

add_executable(test_ops_cpu test_ops_cpu.c)
target_link_libraries(test_ops_cpu PRIVATE minf_op_harness minf_cpu)
add_test(NAME test_ops_cpu COMMAND test_ops_cpu)

add_executable(time_ops time_ops.c)
target_link_libraries(time_ops PRIVATE minf_op_harness minf_cpu minf_cuda)

minf_test(test_op_harness SOURCES test_harness.c LIBRARIES minf_op_harness minf_cpu)
minf_test(test_pool SOURCES test_pool.c LIBRARIES minf_base)

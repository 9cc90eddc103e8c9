foreach(name dtype memory plan weight)
  minf_test(test_${name} SOURCES test_${name}.c LIBRARIES minf_kernels)
endforeach()

foreach(name cgroup dtype memory plan system text weight)
  minf_test(test_${name} SOURCES test_${name}.c LIBRARIES minf_kernels)
endforeach()

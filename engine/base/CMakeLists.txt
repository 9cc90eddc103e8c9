add_library(minf_base STATIC
  buffer.c
  cgroup.c
  dl.c
  dtype.c
  error.c
  file.c
  json_writer.c
  memory.c
  spaces.c
  utf8.c
  pool.c
)
target_link_libraries(minf_base PUBLIC Threads::Threads m ${CMAKE_DL_LIBS})

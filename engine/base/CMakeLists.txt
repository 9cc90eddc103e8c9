add_library(minf_base STATIC
  dtype.c
  error.c
  file.c
  memory.c
  utf8.c
  pool.c
)
target_link_libraries(minf_base PUBLIC Threads::Threads m)

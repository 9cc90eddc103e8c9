# Only libcurl's headers are needed here: the library is opened at run time, by the first download.
add_library(minf_hub STATIC cache.c checksum.c download.c http.c hub.c names.c settings.c)
target_link_libraries(minf_hub PUBLIC minf_base PRIVATE minf_json minf::curl minf::md)

# Only libcurl's headers are needed here: the library is opened at run time, by the first download.
add_library(minf_hub STATIC cache.c download.c http.c hub.c libcurl.c names.c settings.c sha256.c)
target_link_libraries(minf_hub PUBLIC minf_base PRIVATE minf_json minf::curl ${CMAKE_DL_LIBS})

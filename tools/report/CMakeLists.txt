# The pages need only JSON and text, so that a test can draw results that only a GPU gives.
add_library(minf_pages OBJECT bench_page.c charts.c ops_page.c page.c predict_page.c tune_page.c)
target_link_libraries(minf_pages PUBLIC minf::json_c)

target_sources(mini-infer PRIVATE report.c)
target_link_libraries(mini-infer PRIVATE minf_pages)

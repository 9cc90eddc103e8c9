# The search needs nothing of the program, so tests can link it with a made-up judge or with the emulator.
add_library(minf_tune STATIC search.c steps.c)
target_link_libraries(minf_tune PUBLIC minf_tuning m)

target_sources(mini-infer PRIVATE search_results.c tune.c tuner.c)
target_link_libraries(mini-infer PRIVATE minf_tune)

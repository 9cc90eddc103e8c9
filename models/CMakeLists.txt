add_library(minf_models STATIC balance.c family.c gpt2.c inventory.c join.c level.c llama.c load.c model.c source.c)
target_link_libraries(minf_models PUBLIC minf_checkpoint minf_seam)

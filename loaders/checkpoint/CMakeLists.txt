add_library(minf_checkpoint STATIC
  adapter.c checkpoint.c config.c mistakes.c packed_gather.c packed_read.c quantization.c safetensors.c sentence_recipe.c)
target_link_libraries(minf_checkpoint PUBLIC minf_json PRIVATE minf::pcre2)

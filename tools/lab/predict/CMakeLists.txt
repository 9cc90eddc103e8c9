# The shipped calibration becomes an array, so that the program needs no file beside it.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS h100.json)
file(READ h100.json bytes HEX)
string(REGEX REPLACE ".." "0x\\0," bytes ${bytes})
file(CONFIGURE OUTPUT shipped.c CONTENT "const char shipped_calibration[] = {${bytes}0};\n")

target_sources(mini-infer PRIVATE calibration.c cost_model.c fit.c meter.c predict.c present.c survey.c
               ${CMAKE_CURRENT_BINARY_DIR}/shipped.c)
if(MINF_GENCODE)
  add_library(minf_predict_tiles STATIC tiles.cu)
  target_link_libraries(minf_predict_tiles PRIVATE minf_lab_cuda)
  set_target_properties(minf_predict_tiles PROPERTIES CUDA_STANDARD 17 CUDA_VISIBILITY_PRESET hidden)
  target_compile_options(minf_predict_tiles PRIVATE $<TARGET_PROPERTY:minf_cuda,COMPILE_OPTIONS>)
  target_link_libraries(mini-infer PRIVATE minf_predict_tiles)
else()
  target_sources(mini-infer PRIVATE tiles_absent.c)
endif()

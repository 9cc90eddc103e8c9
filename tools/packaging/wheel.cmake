# What a wheel holds beside the Python source: the shared library, and the program as one of its scripts.
install(FILES $<TARGET_FILE:mini_infer> DESTINATION mini_infer RENAME libmini_infer.so COMPONENT wheel)
install(TARGETS mini-infer DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT wheel)
minf_install_notices(DESTINATION ${SKBUILD_METADATA_DIR}/licenses COMPONENT wheel)

add_subdirectory(checkpoint)
add_subdirectory(tokenizer)
add_subdirectory(hub)

// Stands in for libFuzzer's main in ordinary builds: runs a target once on each file named.
#include "engine/base/file.h"
#include "tests/fuzz/fuzz.h"

int main(int count, char **paths) {
  REQUIRE(count > 1);
  for (int i = 1; i < count; i++) {
    Error error;
    size_t size = 0;
    puts(paths[i]);
    fflush(stdout);
    char *bytes = file_read(paths[i], SIZE_MAX, &size, &error);
    REQUIRE(bytes);
    LLVMFuzzerTestOneInput((const uint8_t *)bytes, size);
    free(bytes);
  }
  return 0;
}

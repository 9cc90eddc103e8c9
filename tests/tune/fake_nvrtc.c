// An NVRTC that only tells its version. A second copy stands for its builtins.
__attribute__((visibility("default"))) int nvrtcVersion(int *major, int *minor);

int nvrtcVersion(int *major, int *minor) {
  *major = 99;
  *minor = 1;
  return 0;
}

// A GPU's energy counter, from NVML. That library comes with the driver, and is opened on first use.
#include <pthread.h>

#include <cstdio>

#include "kernels/cuda/backend.cuh"

extern "C" {
#include "engine/base/dl.h"
}

// Both return 0 on success. The first stays NULL without NVML.
static int (*find_device)(const char *uuid, void **device);
static int (*read_energy)(void *device, unsigned long long *millijoules);

static void open_nvml() {
  int (*start)();
  const DlSymbol symbols[] = {{"nvmlInit_v2", &start},
                              {"nvmlDeviceGetHandleByUUID", &find_device},
                              {"nvmlDeviceGetTotalEnergyConsumption", &read_energy}};
  void *library = dl_open("libnvidia-ml.so.1", nullptr);
  if (!library || dl_bind(library, symbols, COUNT_OF(symbols)) || start() != 0) find_device = nullptr;
}

// NVML numbers GPUs otherwise than CUDA does, so they are matched by UUID.
static void *device_with(const cudaUUID_t &uuid) {
  char text[48] = "GPU";
  for (int i = 0, length = 3; i < 16; i++) {
    const bool starts_group = i == 0 || (i >= 4 && i <= 10 && i % 2 == 0);
    length += snprintf(text + length, sizeof text - length, "%s%02x", starts_group ? "-" : "",
                       static_cast<unsigned char>(uuid.bytes[i]));
  }
  void *device = nullptr;
  return find_device(text, &device) == 0 ? device : nullptr;
}

int64_t cuda_energy_millijoules(const Backend *backend) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, open_nvml);
  if (!find_device) return -1;
  const auto *self = static_cast<const CudaBackend *>(backend);
  void *device = __atomic_load_n(&self->nvml_device, __ATOMIC_ACQUIRE);
  if (!device) device = device_with(self->uuid);
  __atomic_store_n(&self->nvml_device, device, __ATOMIC_RELEASE);
  unsigned long long millijoules = 0;
  return device && read_energy(device, &millijoules) == 0 ? static_cast<int64_t>(millijoules) : -1;
}

// Finding and opening a GPU, and measuring its memory.
#include "kernels/cuda/backend.cuh"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "kernels/cuda/select/candidates.cuh"

constexpr int OLDEST_CAPABILITY = 75;

bool cuda_ok(cudaError_t result, const char *doing, Error *error) {
  if (result == cudaSuccess) return true;
  cudaGetLastError();
  return FAIL(error, ERROR_DEVICE, "CUDA failed while %s: %s", doing, cudaGetErrorString(result));
}

static size_t free_bytes() {
  size_t available = 0, total = 0;
  cudaMemGetInfo(&available, &total);
  return available;
}

void *Allocations::add(size_t bytes, bool on_host, const char *purpose, Error *error) {
  if (!grow_array(&entries, &capacity, count + 1, sizeof *entries, error)) return nullptr;
  void *memory = nullptr;
  bytes = std::max<size_t>(bytes, 1);
  const cudaError_t result =
      on_host ? cudaHostAlloc(&memory, bytes, cudaHostAllocMapped) : cudaMalloc(&memory, bytes);
  if (result == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    if (on_host) {
      error_set(error, ERROR_MEMORY, "out of host memory: cannot pin %.0f MB for %s", bytes / 1e6, purpose);
    } else {
      error_set(error, ERROR_MEMORY,
                "too little GPU memory: %.0f MB needed for %s, and %.0f MB is free; try quantize int8 or "
                "int4, a smaller "
                "context or batch, or device cpu",
                bytes / 1e6, purpose, free_bytes() / 1e6);
    }
    return nullptr;
  }
  if (!cuda_ok(result, "allocating memory", error)) return nullptr;
  entries[count++] = {memory, on_host};
  if (on_host) return memory;
  const bool cleared =
      cuda_ok(cudaMemsetAsync(memory, 0, bytes, cudaStreamPerThread), "clearing memory", error) &&
      cuda_ok(cudaStreamSynchronize(cudaStreamPerThread), "clearing memory", error);
  return cleared ? memory : nullptr;
}

void Allocations::release() {
  for (size_t i = 0; i < count; i++)
    entries[i].on_host ? cudaFreeHost(entries[i].memory) : cudaFree(entries[i].memory);
  free(entries);
  *this = {};
}

static bool fuses_attention(const Backend *, int head_size) {
  return head_size % 8 == 0 && head_size <= MAX_FLASH_HEAD_SIZE;
}

static size_t used_bytes(const Backend *backend) {
  const CudaBackend *self = enter(const_cast<Backend *>(backend));
  return self->free_at_start - std::min(free_bytes(), self->free_at_start);
}

// Writes scrambled words, since constant data moves faster than weights do; or reads them.
__global__ void bandwidth_kernel(uint4 *words, size_t count, bool writes) {
  EarlyLoads reads;
#pragma unroll 4
  for (size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x; i < count;
       i += size_t(gridDim.x) * blockDim.x) {
    if (writes) {
      words[i] = same_bits<uint4>(make_ulonglong2(sampling_mix(2 * i), sampling_mix(2 * i + 1)));
    } else {
      reads.hold(load_streaming(words + i));
    }
  }
  reads.finish(&words->x);
}

static bool measure_bandwidth(Backend *backend, double *bytes_per_second, Error *error) {
  const CudaBackend *self = enter(backend);
  const size_t count = std::min(free_bytes() / 2, size_t{2} << 30) / sizeof(uint4);
  Allocations memory = {};
  auto *words = static_cast<uint4 *>(memory.add(count * sizeof(uint4), false, "measuring bandwidth", error));
  Stream stream = {self->gpu, cudaStreamPerThread, false, false, 0, cudaSuccess};
  cudaEvent_t events[2] = {};
  for (cudaEvent_t &event : events) stream.note(cudaEventCreate(&event));
  float milliseconds[8] = {};
  for (size_t run = 0; words && run < COUNT_OF(milliseconds); run++) {
    stream.note(cudaEventRecord(events[0], stream.handle));
    launch(stream, bandwidth_kernel, {dim3(self->gpu.multiprocessors * 32), 256}, words, count, run == 0);
    stream.note(cudaEventRecord(events[1], stream.handle));
    stream.note(cudaEventSynchronize(events[1]));
    stream.note(cudaEventElapsedTime(&milliseconds[run], events[0], events[1]));
  }
  std::sort(milliseconds + 1, milliseconds + COUNT_OF(milliseconds));
  *bytes_per_second = 1e3 * count * sizeof(uint4) / milliseconds[COUNT_OF(milliseconds) / 2];
  for (cudaEvent_t event : events) cudaEventDestroy(event);
  memory.release();
  return words && cuda_ok(stream.status, "measuring bandwidth", error);
}

static void close_backend(Backend *backend) {
  enter(backend)->allocations.release();
  free(backend);
}

extern "C" int cuda_device_count(Error *error) {
  int count = 0, driver = 0;
  const cudaError_t result = cudaGetDeviceCount(&count);
  if (result == cudaSuccess && count > 0) return count;
  cudaGetLastError();
  cudaDriverGetVersion(&driver);
  if (driver == 0) {
    error_set(error, ERROR_DEVICE,
              "no NVIDIA driver was found; to use a GPU, install one for CUDA %d or later",
              CUDART_VERSION / 1000);
  } else if (result == cudaErrorInsufficientDriver) {
    error_set(
        error, ERROR_DEVICE,
        "the NVIDIA driver supports CUDA %d.%d and this build needs %d; update the driver, or build with "
        "an older CUDA toolkit",
        driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
  } else {
    error_set(error, ERROR_DEVICE,
              "the NVIDIA driver offers no GPU (%s); check nvidia-smi and CUDA_VISIBLE_DEVICES",
              cudaGetErrorString(result == cudaSuccess ? cudaErrorNoDevice : result));
  }
  return 0;
}

static bool read_properties(cudaDeviceProp &properties, int device, Error *error) {
  const int count = cuda_device_count(error);
  if (count == 0) return false;
  if (device < 0 || device >= count) {
    return FAIL(error, ERROR_DEVICE, "there is no cuda:%d; the last GPU is cuda:%d", device, count - 1);
  }
  return cuda_ok(cudaGetDeviceProperties(&properties, device), "describing the GPU", error);
}

extern "C" bool cuda_device_name(char *name, size_t capacity, int device, Error *error) {
  cudaDeviceProp properties;
  if (!read_properties(properties, device, error)) return false;
  snprintf(name, capacity, "%s", properties.name);
  return true;
}

// The driver may run code that was built for an older GPU, in which the newer kernels are empty. So ask the
// code.
__global__ void built_for_kernel(int *answer) {
  answer[0] = BUILT_CAPABILITY;
  answer[1] = BUILT_FOR_HOPPER;
}

static bool find_features(CudaBackend *self, const cudaDeviceProp &properties, const CudaConfig &config,
                          Error *error) {
  int *built = reinterpret_cast<int *>(self->staging);
  Stream stream = {{}, cudaStreamPerThread, false, false, 0, cudaSuccess};
  launch(stream, built_for_kernel, {dim3(1), 1}, built);
  stream.note(cudaStreamSynchronize(stream.handle));
  if (stream.status == cudaErrorNoKernelImageForDevice || stream.status == cudaErrorUnsupportedPtxVersion) {
    cudaGetLastError();
    return FAIL(error, ERROR_DEVICE,
                "this build has no kernels for the %s; build with -DCMAKE_CUDA_ARCHITECTURES=%d%d",
                self->name, properties.major, properties.minor);
  }
  if (!cuda_ok(stream.status, "starting a first kernel", error)) return false;
  const int capability = config.max_capability ? min_int(built[0], config.max_capability) : built[0];
  self->gpu = {capability, built[1] && capability >= 90, properties.multiProcessorCount,
               properties.sharedMemPerBlockOptin, config.always_streams};
  if (capability < built[0])
    self->gpu.shared_bytes = std::min<size_t>(self->gpu.shared_bytes, (capability < 80 ? 64 : 99) * 1024);
  return true;
}

extern "C" Backend *cuda_backend_open(const CudaConfig *config, Pool *pool, Error *error) {
  cudaDeviceProp properties;
  if (!read_properties(properties, config->device, error)) return nullptr;
  if (properties.major * 10 + properties.minor < OLDEST_CAPABILITY) {
    error_set(error, ERROR_DEVICE,
              "the %s has compute capability %d.%d, and the kernels need 7.5; use device cpu",
              properties.name, properties.major, properties.minor);
    return nullptr;
  }
  if (!cuda_ok(cudaSetDevice(config->device), "opening the GPU", error) ||
      !cuda_ok(cudaFree(nullptr), "opening the GPU", error))
    return nullptr;
  auto *self = static_cast<CudaBackend *>(allocate(1, sizeof(CudaBackend), error));
  if (!self) return nullptr;
  self->is_gpu = true;
  snprintf(self->name, sizeof self->name, "%.127s", properties.name);
  self->fuses_attention = fuses_attention;
  self->open_runner = cuda_open_runner;
  self->used_bytes = used_bytes;
  self->free_bytes = [](const Backend *backend) {
    enter(const_cast<Backend *>(backend));
    return free_bytes();
  };
  self->measure_bandwidth = measure_bandwidth;
  self->energy_millijoules = cuda_energy_millijoules;
  self->close = close_backend;
  self->device = config->device;
  self->uuid = properties.uuid;
  self->pool = pool;
  self->free_at_start = free_bytes();
  if (open_weight_loading(self, error) && find_features(self, properties, *config, error)) return self;
  close_backend(self);
  return nullptr;
}

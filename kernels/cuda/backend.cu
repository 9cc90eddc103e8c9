// Finding and opening a GPU, loading weights onto it, and measuring its memory.
#include "kernels/cuda/backend.cuh"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "kernels/cuda/gemm/gemm.cuh"
#include "kernels/cuda/select/candidates.cuh"

constexpr size_t STAGING_BYTES = size_t{8} << 20, WEIGHT_ALIGNMENT = 256;
constexpr int OLDEST_CAPABILITY = 75;
constexpr int ENCODE_ROWS = 64;  // for one task of the pool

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
      error_set(
          error, ERROR_MEMORY,
          "too little GPU memory: %.0f MB needed for %s, and %.0f MB is free; try quantize int8, a smaller "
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

static CudaBackend *enter(Backend *backend) {
  auto *self = static_cast<CudaBackend *>(backend);
  cudaSetDevice(self->device);
  return self;
}

static bool reserve(Backend *backend, size_t bytes, Error *error) {
  CudaBackend *self = enter(backend);
  const size_t padded = bytes + (size_t{1} << 20);  // for alignment and padding rows
  self->slab = static_cast<char *>(self->allocations.add(padded, false, "the weights", error));
  self->slab_bytes = self->slab ? padded : 0;
  return self->slab != nullptr;
}

static char *weight_memory(CudaBackend *self, size_t bytes, Error *error) {
  const size_t aligned = blocks_of(bytes, WEIGHT_ALIGNMENT) * WEIGHT_ALIGNMENT;
  self->weight_bytes += bytes;
  if (aligned > self->slab_bytes)
    return static_cast<char *>(self->allocations.add(bytes, false, "the weights", error));
  self->slab += aligned;
  self->slab_bytes -= aligned;
  return self->slab - aligned;
}

static bool upload(void *destination, const void *source, size_t bytes, Error *error) {
  const char *doing = "uploading weights";
  return cuda_ok(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyHostToDevice, cudaStreamPerThread),
                 doing, error) &&
         cuda_ok(cudaStreamSynchronize(cudaStreamPerThread), doing, error);
}

static bool load_vector(Backend *backend, const float **out, const float *values, size_t count,
                        Error *error) {
  char *memory = weight_memory(enter(backend), count * sizeof(float), error);
  *out = reinterpret_cast<const float *>(memory);
  return memory && upload(memory, values, count * sizeof(float), error);
}

// A run of a matrix's rows, encoded into the staging buffer by the pool.
struct Encoding {
  const MatrixSource *source;
  WeightFormat format;
  int first, count;
  char *data;
  float *scales;   // [all rows]
  float *scratch;  // [workers, ENCODE_ROWS, columns]
  Error *errors;   // [workers]

  static void task(void *context, int index, int worker) {
    const Encoding &job = *static_cast<Encoding *>(context);
    const size_t columns = job.source->columns;
    const int row = index * ENCODE_ROWS;
    const int rows = min_int(ENCODE_ROWS, job.count - row);
    char *data = job.data + row * weight_row_bytes(job.format, columns);
    float *scales = job.scales + job.first + row;
    matrix_encode_rows(data, scales, job.format, job.source, job.first + row, rows,
                       job.scratch + worker * columns * ENCODE_ROWS, &job.errors[worker]);
    if (!weight_is_quantized(job.format)) return;
    // The form of Int8.
    for (size_t i = 0; i < rows * columns; i++) data[i] ^= -128;
    for (int i = 0; i < rows; i++) scales[i] *= 128;
  }
};

static bool encode_and_upload(CudaBackend *self, char *destination, Encoding &job, Error *error) {
  const size_t row_bytes = weight_row_bytes(job.format, job.source->columns);
  const int rows_at_once = static_cast<int>(STAGING_BYTES / row_bytes);
  if (rows_at_once == 0)
    return FAIL(error, ERROR_UNSUPPORTED, "tensor %s has rows of over 8 MB", job.source->name);
  for (; job.first < job.source->rows; job.first += job.count) {
    job.count = min_int(rows_at_once, job.source->rows - job.first);
    pool_run(self->pool, blocks_of(job.count, ENCODE_ROWS), Encoding::task, &job);
    for (int i = 0; i < pool_threads(self->pool); i++) {
      if (job.errors[i].kind != ERROR_NONE)
        return FAIL(error, job.errors[i].kind, "%s", job.errors[i].message);
    }
    if (!upload(destination + job.first * row_bytes, job.data, job.count * row_bytes, error)) return false;
  }
  return true;
}

static bool load_matrix(Backend *backend, Matrix *out, const MatrixSource *source, WeightFormat format,
                        Error *error) {
  CudaBackend *self = enter(backend);
  const size_t workers = pool_threads(self->pool), columns = source->columns;
  char *data = weight_memory(
      self, round_up(source->rows, WEIGHT_ROW_PADDING) * weight_row_bytes(format, columns), error);
  *out = {format, source->rows, source->columns, data, nullptr};
  Encoding job = {source, format, 0, 0, self->staging, nullptr, nullptr, nullptr};
  const bool loaded =
      data && (job.scales = static_cast<float *>(allocate(source->rows, sizeof(float), error))) &&
      (job.scratch =
           static_cast<float *>(allocate_aligned(workers * ENCODE_ROWS * columns, sizeof(float), error))) &&
      (job.errors = static_cast<Error *>(allocate(workers, sizeof(Error), error))) &&
      encode_and_upload(self, data, job, error) &&
      (!weight_is_quantized(format) || load_vector(self, &out->scales, job.scales, source->rows, error));
  free(job.scales);
  free(job.scratch);
  free(job.errors);
  return loaded;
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
  self->reserve = reserve;
  self->load_matrix = load_matrix;
  self->load_vector = load_vector;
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
  self->staging = static_cast<char *>(self->allocations.add(STAGING_BYTES, true, "loading weights", error));
  if (self->staging && find_features(self, properties, *config, error)) return self;
  close_backend(self);
  return nullptr;
}

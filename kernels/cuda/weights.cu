// Loading weights onto a GPU, a few megabytes at a time, in the forms that its kernels read.
#include <cstdlib>

#include "kernels/cuda/backend.cuh"
#include "kernels/cuda/gemm/gemm.cuh"
#include "kernels/cuda/gemm/int4.cuh"

constexpr size_t STAGING_BYTES = size_t{8} << 20, WEIGHT_ALIGNMENT = 256;
constexpr int ENCODE_ROWS = 64;  // for one task of the pool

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
  char *data;
  int first = 0, count = 0;
  float *scales = nullptr;   // [all rows]
  float *scratch = nullptr;  // [workers, scratch_floats]
  Error *errors = nullptr;   // [workers]

  bool is_int4() const { return format.type == DTYPE_I4; }
  // Of 4-bit weights, whole tiles.
  size_t bytes(int rows) const {
    return is_int4()
               ? blocks_of(rows, STREAMING_COLUMNS) * int4_tile_strips(source->columns) * sizeof(Int4Strip)
               : rows * weight_row_bytes(format, source->columns);
  }
  // A task's rows, then their groups.
  size_t scratch_floats() const {
    return ENCODE_ROWS * (source->columns + int4_groups(source->columns) * sizeof(Int4Group) / sizeof(float));
  }

  void store_strips(int row, const Int4Group *groups) const {
    Int4Strip *strips = reinterpret_cast<Int4Strip *>(data) + int4_strip_index(source->columns, row, 0);
    for (int i = 0; i < int4_groups(source->columns); i++)
      pack_int4_group(strips[i], row % STREAMING_COLUMNS, groups[i]);
    scales[first + row] /= 2;
  }

  void store_as_int8(int row) const {
    const size_t columns = source->columns;
    char *values = data + row * columns;
    for (size_t i = 0; i < columns; i++) values[i] ^= -128;
    scales[first + row] *= 128;
  }

  static void task(void *context, int index, int worker) {
    const Encoding &job = *static_cast<Encoding *>(context);
    const int columns = job.source->columns, row = index * ENCODE_ROWS,
              rows = min_int(ENCODE_ROWS, job.count - row);
    float *scratch = job.scratch + worker * job.scratch_floats();
    auto *groups = reinterpret_cast<Int4Group *>(scratch + size_t{ENCODE_ROWS} * columns);
    void *out = job.is_int4() ? static_cast<void *>(groups) : job.data + job.bytes(row);
    if (!matrix_encode_rows(out, job.scales + job.first + row, job.format, job.source, job.first + row, rows,
                            scratch, &job.errors[worker]))
      return;
    for (int i = 0; i < rows && weight_is_quantized(job.format); i++)
      job.is_int4() ? job.store_strips(row + i, groups + i * int4_groups(columns))
                    : job.store_as_int8(row + i);
  }
};

static bool encode_and_upload(CudaBackend *self, char *destination, Encoding &job, Error *error) {
  const int unit = job.is_int4() ? STREAMING_COLUMNS : 1,
            rows_at_once = static_cast<int>(STAGING_BYTES / job.bytes(unit)) * unit;
  if (rows_at_once == 0)
    return FAIL(error, ERROR_UNSUPPORTED, "the rows of tensor %s are too long to upload", job.source->name);
  for (; job.first < job.source->rows; job.first += job.count) {
    job.count = min_int(rows_at_once, job.source->rows - job.first);
    if (job.is_int4()) memset(job.data, 0, job.bytes(job.count));
    pool_run(self->pool, blocks_of(job.count, ENCODE_ROWS), Encoding::task, &job);
    for (int i = 0; i < pool_threads(self->pool); i++) {
      if (job.errors[i].kind != ERROR_NONE)
        return FAIL(error, job.errors[i].kind, "%s", job.errors[i].message);
    }
    if (!upload(destination + job.bytes(job.first), job.data, job.bytes(job.count), error)) return false;
  }
  return true;
}

static bool load_matrix(Backend *backend, Matrix *out, const MatrixSource *source, WeightFormat format,
                        Error *error) {
  CudaBackend *self = enter(backend);
  const size_t workers = pool_threads(self->pool);
  Encoding job = {source, format, self->staging};
  char *data = weight_memory(self, job.bytes(round_up(source->rows, WEIGHT_ROW_PADDING)), error);
  *out = {format, source->rows, source->columns, data, nullptr};
  const bool loaded =
      data && (job.scales = static_cast<float *>(allocate(source->rows, sizeof(float), error))) &&
      (job.scratch =
           static_cast<float *>(allocate_aligned(workers * job.scratch_floats(), sizeof(float), error))) &&
      (job.errors = static_cast<Error *>(allocate(workers, sizeof(Error), error))) &&
      encode_and_upload(self, data, job, error) &&
      (!weight_is_quantized(format) || load_vector(self, &out->scales, job.scales, source->rows, error));
  free(job.scales);
  free(job.scratch);
  free(job.errors);
  return loaded;
}

bool open_weight_loading(CudaBackend *self, Error *error) {
  self->reserve = reserve;
  self->load_matrix = load_matrix;
  self->load_vector = load_vector;
  self->staging = static_cast<char *>(self->allocations.add(STAGING_BYTES, true, "loading weights", error));
  return self->staging != nullptr;
}

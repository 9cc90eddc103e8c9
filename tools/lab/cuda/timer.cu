// Times work between two events. The calls replay as a graph, so the host's launch costs stay out of it.
#include <algorithm>

#include "kernels/cuda/backend.cuh"

extern "C" {
#include "tools/lab/ops/lab_kernels.h"
}

constexpr int MAX_CAPTURED_CALLS = 100, WARM_UP_SAMPLES = 2;
constexpr size_t EVICTING_SHARE = 4;  // times L2's size

// Reading evicts as writing would, and leaves nothing to write back while the work runs.
__global__ void evict_kernel(uint4 *words, size_t count) {
  EarlyLoads reads;
  for (size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x; i < count;
       i += size_t(gridDim.x) * blockDim.x)
    reads.hold(__ldcg(words + i));
  reads.finish(&words->x);
}

class Timer {
 public:
  Stream stream;

  Timer(const Gpu &gpu, Work timed) : stream{}, work(timed) {
    stream.gpu = gpu;
    stream.handle = static_cast<cudaStream_t>(work.stream);
    for (cudaEvent_t &event : events) stream.note(cudaEventCreate(&event));
  }
  ~Timer() {
    for (cudaEvent_t event : events) cudaEventDestroy(event);
    if (graph) cudaGraphExecDestroy(graph);
  }

  void capture(int calls) {
    if (graph) cudaGraphExecDestroy(std::exchange(graph, nullptr));
    cudaGraph_t captured = nullptr;
    stream.note(cudaStreamBeginCapture(stream.handle, cudaStreamCaptureModeRelaxed));
    work.run(work.context, calls);
    stream.note(cudaStreamEndCapture(stream.handle, &captured));
    if (stream.status == cudaSuccess) stream.note(cudaGraphInstantiateWithFlags(&graph, captured, 0));
    if (stream.status == cudaSuccess) stream.note(cudaGraphUpload(graph, stream.handle));
    if (captured) cudaGraphDestroy(captured);
  }

  double seconds_for(int replays) {
    float milliseconds = 0;
    stream.note(cudaEventRecord(events[0], stream.handle));
    for (int i = 0; i < replays && stream.status == cudaSuccess; i++)
      stream.note(cudaGraphLaunch(graph, stream.handle));
    stream.note(cudaEventRecord(events[1], stream.handle));
    stream.note(cudaEventSynchronize(events[1]));
    stream.note(cudaEventElapsedTime(&milliseconds, events[0], events[1]));
    return milliseconds / 1e3;
  }

 private:
  const Work work;
  cudaEvent_t events[2] = {};
  cudaGraphExec_t graph = nullptr;
};

static int count_to_fill(double seconds, double each, int most) {
  return static_cast<int>(std::clamp(seconds / std::max(each, 1e-7), 1.0, static_cast<double>(most)));
}

extern "C" bool lab_cuda_sample(double *seconds, int *calls, Backend *backend, Work work,
                                const TimingOptions *options, Error *error) {
  const CudaBackend &owner = *static_cast<CudaBackend *>(backend);
  Timer timer(owner.gpu, work);
  Allocations memory = {};
  int l2_bytes = 0, captured = 1, replays = 1;
  timer.stream.note(cudaDeviceGetAttribute(&l2_bytes, cudaDevAttrL2CacheSize, owner.device));
  const size_t words = options->cold ? EVICTING_SHARE * l2_bytes / sizeof(uint4) : 0;
  auto *other = static_cast<uint4 *>(memory.add(words * sizeof(uint4), false, "emptying L2", error));

  timer.capture(1);
  if (!options->cold) {
    captured = count_to_fill(options->sample_seconds, timer.seconds_for(1), MAX_CAPTURED_CALLS);
    if (captured > 1) timer.capture(captured);
    replays = count_to_fill(options->sample_seconds, timer.seconds_for(1), INT32_MAX / captured);
  }
  *calls = captured * replays;
  for (int i = -WARM_UP_SAMPLES; other && i < options->samples; i++) {
    if (words) launch(timer.stream, evict_kernel, {dim3(owner.gpu.multiprocessors * 8), 256}, other, words);
    seconds[max_int(i, 0)] = timer.seconds_for(replays) / *calls;
  }
  memory.release();
  return other && cuda_ok(timer.stream.status, "timing", error);
}

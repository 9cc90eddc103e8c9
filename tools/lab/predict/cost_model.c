#include "tools/lab/predict/cost_model.h"

#include <math.h>
#include <string.h>

#include "engine/base/memory.h"
#include "tools/lab/ops/ops.h"

enum { STEP_K = 64, WARP = 32 };

// How suddenly a footprint begins to miss L2, and power to level off at its limit.
enum { L2_SHARPNESS = 4, LIMIT_SHARPNESS = 8 };

const char *layout_name(const GemmSpec *gemm) {
  return layout_names[2 * gemm->transpose_a + gemm->transpose_b];
}

bool layout_parse(GemmSpec *gemm, const char *name) {
  gemm->transpose_a = name[0] == 't';
  gemm->transpose_b = name[0] && name[1] == 't';
  return strcmp(name, layout_name(gemm)) == 0;
}

double gemm_flops(const GemmSpec *gemm) { return 2.0 * gemm->m * gemm->n * gemm->k; }

double gemm_bytes(const GemmSpec *gemm) {
  const double m = gemm->m, n = gemm->n, k = gemm->k;
  return (m * k + n * k + m * n) * (double)dtype_bytes(gemm->type);
}

bool tile_runs(const TileModel *tile, const GemmSpec *gemm) {
  return tile->f32 == (gemm->type == DTYPE_F32) && gemm->m >= tile->min_m && gemm->m <= tile->max_m &&
         gemm->k >= tile->min_k && gemm->k <= tile->max_k;
}

const TileModel *find_tile(const Calibration *calibration, const LaunchShape *shape, DType type) {
  for (const TileModel *tile = calibration->tiles; tile < calibration->tiles + calibration->tile_count;
       tile++) {
    if (tile->f32 == (type == DTYPE_F32) && launch_shapes_equal(&tile->shape, shape)) return tile;
  }
  return NULL;
}

// What the passes around a GEMM move. The kernels take A [m, k] and B [n, k]; on Tensor Cores k is a
// multiple of a step, and an n that is no multiple of 8 goes through f32.
typedef struct {
  double launch, values, bytes;
  double scratch_bytes;
} Passes;

static void add_pass(Passes *passes, double launch, double values, double weight, double read_bytes,
                     double written_bytes) {
  passes->launch += launch;
  passes->values += weight * values;
  passes->bytes += values * (read_bytes + written_bytes);
  passes->scratch_bytes += values * read_bytes;
}

static Passes passes_of(const double *gpu, const TileModel *tile, const GemmSpec *gemm) {
  const bool tensor = on_tensor_cores(&tile->shape), pads = tensor && gemm->k % STEP_K != 0;
  const double item = (double)dtype_bytes(gemm->type), m = gemm->m, n = gemm->n, k = gemm->k;
  Passes passes = {0};
  if (pads || gemm->transpose_a) add_pass(&passes, gpu[GPU_PASS_A_LAUNCH], m * k, 1, item, item);
  if (pads || !gemm->transpose_b) add_pass(&passes, gpu[GPU_PASS_LAUNCH], n * k, 1, item, item);
  if (tensor && gemm->n % 8 != 0)
    add_pass(&passes, gpu[GPU_PASS_LAUNCH], m * n, gpu[GPU_NARROWING], sizeof(float), item);
  return passes;
}

// Parts that overlap take longer together than the longest, and less than their sum.
static double overlapped(double p, double a, double b, double c) {
  const double most = fmax(fmax(a, b), c);
  return most > 0 ? most * pow(pow(a / most, p) + pow(b / most, p) + pow(c / most, p), 1 / p) : 0;
}

Prediction predict(const Calibration *calibration, const TileModel *tile, const GemmSpec *gemm) {
  const double *gpu = calibration->terms, *own = tile->terms, units = calibration->multiprocessors;
  const double item = (double)dtype_bytes(gemm->type), m = gemm->m, n = gemm->n;
  const bool gemv = tile->shape.kernel == LAUNCH_GEMV;  // a warp takes two columns of a row
  const double rows = gemv ? 1 : tile->shape.rows,
               columns = gemv ? 2.0 * tile->shape.threads / WARP : tile->shape.columns;
  const double down = ceil(m / rows), across = ceil(n / columns), steps = ceil_div(gemm->k, STEP_K);
  const double padded_k = steps * STEP_K, used_rows = m / (down * rows);

  Prediction out = {.blocks = down * across};
  out.wave_count = ceil(out.blocks / units);
  out.fill = out.blocks / (out.wave_count * units);

  const Passes passes = passes_of(gpu, tile, gemm);
  const double footprint = gemm_bytes(gemm) + passes.scratch_bytes;
  const double missing = 1 / (1 + pow(gpu[GPU_L2_SHARE] * calibration->l2_bytes / footprint, L2_SHARPNESS));
  const double l2_bytes = ((across * m + down * n) * padded_k + m * n) * item,
               hbm_bytes = missing * gemm_bytes(gemm);

  const double ragged = gemv && gemm->k % 8 != 0 ? gpu[GPU_RAGGED] : 1;
  out.launch = 1e-6 * (own[TILE_LAUNCH] + ragged * own[TILE_LATENCY] * steps);
  out.waves = 1e-6 * ragged * out.wave_count *
              (own[TILE_WAVE] + steps * (own[TILE_STEP] + used_rows * own[TILE_ROW_STEP]));
  out.l2 = 1e-12 * own[TILE_L2] * l2_bytes;
  out.hbm = (1 + own[TILE_HBM]) * hbm_bytes / calibration->bandwidth;
  out.passes = 1e-6 * passes.launch +
               overlapped(gpu[GPU_OVERLAP], 1e-12 * gpu[GPU_PASS_L2] * passes.values,
                          gpu[GPU_PASS_HBM] * missing * passes.bytes / calibration->bandwidth, 0);
  const double core = out.launch + overlapped(gpu[GPU_OVERLAP], out.waves, out.l2, out.hbm);
  const double peak = calibration->peak_flops[tile->f32];
  out.seconds = fmax(core, peak > 0 ? gemm_flops(gemm) / peak : 0) + out.passes;

  const GpuTerm tensor_cost = tile->shape.kernel == LAUNCH_WGMMA ? GPU_WGMMA_COST : GPU_MMA_COST;
  const GpuTerm cost = on_tensor_cores(&tile->shape) ? tensor_cost : GPU_CORE_COST;
  const double flop_cost = gpu[cost] * (gemm->type == DTYPE_BF16 ? gpu[GPU_BF16_COST] : 1);
  const double picojoules = flop_cost * gemm_flops(gemm) + gpu[GPU_L2_COST] * (l2_bytes + passes.bytes) +
                            gpu[GPU_HBM_COST] * (hbm_bytes + missing * passes.bytes);
  const double wanted =
      gpu[GPU_IDLE_WATTS] + out.fill * gpu[GPU_BUSY_WATTS] + 1e-12 * picojoules / out.seconds;
  out.watts = calibration->has_energy
                  ? 1 / overlapped(LIMIT_SHARPNESS, 1 / wanted, 1 / gpu[GPU_LIMIT_WATTS], 0)
                  : NAN;
  out.joules = out.watts * out.seconds;
  return out;
}

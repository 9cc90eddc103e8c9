// Programmatic dependent launch (the option "overlap") changes no bit in the Llama family's stages. No
// sanitizer sees a kernel that reads its inputs too early, so this runs random weights of real models' shapes
// both ways. test_properties.c does the same for GPT-2.
#include "engine/base/memory.h"
#include "tests/unit/engine/support.h"

enum { MAX_SEQUENCES = 70, MAX_PROMPT = 1500, NEW_TOKENS = 40 };

typedef struct {
  int sequences, prompt_tokens;  // of the first sequence; the others have fewer
  const char *sampling;
} Workload;

#define SAMPLED "temperature=0.9,top-k=200,top-p=0.95,repetition-penalty=1.1"

// Batches for the skinny GEMM's widths and one beyond them; contexts that attention takes whole and in
// splits. The first sequence of each enters a new page while it decodes.
static const Workload WORKLOADS[] = {{1, 40, "temperature=1"}, {1, MAX_PROMPT, "temperature=0"},
                                     {3, 300, SAMPLED},        {8, 110, "temperature=1"},
                                     {24, 50, SAMPLED},        {MAX_SEQUENCES, 50, "temperature=1"}};

static void run_workload(minf_request **requests, minf_model *model, const Workload *workload,
                         const char *switches) {
  minf_engine *engine = open_engine(model, "%s,sequences=%d,context=%d", switches, workload->sequences,
                                    workload->prompt_tokens + NEW_TOKENS);
  uint64_t seed = 0;
  for (int i = 0; i < workload->sequences; i++) {
    int32_t prompt[MAX_PROMPT];
    const int count = i == 0 ? workload->prompt_tokens : 1 + random_below(&seed, workload->prompt_tokens);
    for (int j = 0; j < count; j++) prompt[j] = random_below(&seed, (int)minf_model_get(model, "vocabulary"));
    requests[i] = submit_ids(engine, prompt, count, "%s,seed=%d,max-tokens=%d,logprobs,ignore-eos",
                             workload->sampling, i, NEW_TOKENS);
  }
  drain(engine);
  for (int i = 0; i < workload->sequences; i++) {
    size_t count = 0;
    minf_request_logprobs(finish(engine, requests[i]), NULL, &count);
    assert_int_equal(count, NEW_TOKENS);
  }
  minf_engine_close(engine);
}

static void assert_overlap_changes_no_bit(const char *preset, const char *format) {
  static const char *const switches[] = {"overlap=on,graphs=on", "overlap=on,graphs=off"};
  minf_model *model = open_model(preset, "device=cuda,%s", format);
  for (const Workload *workload = WORKLOADS; workload < WORKLOADS + COUNT_OF(WORKLOADS); workload++) {
    print_message("%s: %d x %d tokens\n", format, workload->sequences, workload->prompt_tokens);
    minf_request *plain[MAX_SEQUENCES] = {0}, *overlapped[MAX_SEQUENCES] = {0};
    run_workload(plain, model, workload, "overlap=off,graphs=off");
    for (size_t s = 0; s < COUNT_OF(switches); s++) {
      run_workload(overlapped, model, workload, switches[s]);
      for (int i = 0; i < workload->sequences; i++) {
        assert_identical(overlapped[i], plain[i]);
        minf_request_free(overlapped[i]);
      }
    }
    for (int i = 0; i < workload->sequences; i++) minf_request_free(plain[i]);
  }
  minf_model_close(model);
}

// In bf16 a preset decodes with the GEMMs that were compiled for its sizes, and in f16 with the general ones.
static void in_every_format(void **preset) {
  static const char *const formats[] = {"dtype=bf16", "dtype=bf16,quantize=int8", "dtype=bf16,quantize=int4",
                                        "dtype=f16"};
  for (size_t f = 0; f < COUNT_OF(formats); f++) assert_overlap_changes_no_bit(*preset, formats[f]);
}

#define PRESET(preset) \
  { .name = (preset), .test_func = in_every_format, .initial_state = (void *)(preset) }

int main(void) {
  require_gpu();
  // Four have RMSNorm, RoPE, GQA and SwiGLU. Qwen2 adds a bias to q, k and v, and Qwen3 a norm on each head.
  // Pythia runs its stages in another order. Gemma has windows, wide heads and a norm after each branch.
  const struct CMUnitTest tests[] = {PRESET("random:smollm2-135m"), PRESET("random:qwen2.5-0.5b"),
                                     PRESET("random:qwen3-0.6b"),   PRESET("random:llama-3.2-1b"),
                                     PRESET("random:pythia-160m"),  PRESET("random:gemma-3-1b")};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

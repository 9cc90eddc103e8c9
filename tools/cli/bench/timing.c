// Times one row of bench by the wall clock, through the calls that `run` makes.
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/base/clock.h"
#include "tools/cli/bench/bench.h"

enum {
  PREFILL_TOKENS = 1024,
  DECODE_PROMPT_TOKENS = 128,
  NEW_TOKENS = 256,
  CPU_WARM_UP_TOKENS = 16,
  MAX_STEP_TOKENS = 65536,
  PROFILED_STEPS = 32,
  METER_PAUSE_MICROSECONDS = 2000,
};

static const double ENERGY_SECONDS = 0.7;  // five or more whole ticks of the slowest counter

typedef struct {
  Bench *bench;
  Row *row;
  minf_model *model;
  minf_engine *engine;
  minf_request **requests;  // [batch]
  int32_t *prompts;         // [batch, the longer prompt]
  uint64_t random;
  bool profiles_decode;  // the profile starts afresh after the first token
} Timer;

typedef struct {
  double first_seconds;   // until every sequence had its first token
  double decode_seconds;  // from then to the last token
  double decoded;         // tokens that came within decode_seconds
  double launches;
} TimedRun;

// The last new token needs no place in the context. Defaults shrink to fit; what was asked for never does.
static void settle_lengths(Row *row, int context) {
  if (row->prompt_tokens > context) {
    fail_usage("--prompt-tokens %d is longer than the context of %d tokens", row->prompt_tokens, context);
  }
  const int prompt =
      row->prompt_tokens ? row->prompt_tokens : min_int(DECODE_PROMPT_TOKENS, (context + 2) / 3);
  const int room = context - prompt + 1;
  if (row->new_tokens > room) {
    fail_usage(
        "after a prompt of %d tokens the context of %d has room for %d new ones; lower -n or --prompt-tokens",
        prompt, context, room);
  }
  row->prefill_tokens = row->prompt_tokens ? row->prompt_tokens : min_int(PREFILL_TOKENS, context);
  row->decode_prompt_tokens = prompt;
  if (!row->new_tokens) row->new_tokens = min_int(NEW_TOKENS, room);
}

static minf_engine *open_row_engine(Row *row, minf_model *model, const Arguments *arguments) {
  set_option(row->options, "ignore-eos", "on");
  set_option(row->options, "profile", "off");
  set_integer_option(row->options, "sequences", row->batch);
  minf_engine *engine = open_engine(model, row->options);
  const int64_t context = minf_engine_get(engine, "context");
  settle_lengths(row, (int)(argument(arguments, "context") ? context : minf_model_get(model, "context")));
  const int64_t decoded = (int64_t)row->decode_prompt_tokens + row->new_tokens - 1;
  const int64_t longest = decoded > row->prefill_tokens ? decoded : row->prefill_tokens;
  // With all the prompts in one step, the sequences decode in step too.
  const int64_t rows = (int64_t)row->batch * row->decode_prompt_tokens;
  // With room for all of them at their longest, none waits or is computed twice.
  const int64_t cached =
      row->batch * ((longest + CACHE_PAGE_TOKENS - 1) / CACHE_PAGE_TOKENS * CACHE_PAGE_TOKENS);
  const bool widens =
      row->batch > 1 && rows > minf_engine_get(engine, "step_tokens") && !argument(arguments, "step-tokens");
  const bool lengthens = longest > context, deepens = cached > minf_engine_get(engine, "cache_tokens");
  if (widens)
    set_integer_option(row->options, "step-tokens", rows < MAX_STEP_TOKENS ? rows : MAX_STEP_TOKENS);
  if (lengthens) set_integer_option(row->options, "context", longest);
  if (deepens) set_integer_option(row->options, "cache-tokens", cached);
  if (widens || lengthens || deepens) {
    minf_engine_close(engine);
    engine = open_engine(model, row->options);
  }
  if (minf_engine_get(engine, "sequences") < row->batch) {
    fail_usage("--step-tokens must be at least the batch of %d", row->batch);
  }
  return engine;
}

// Never 0, and only ids that have a token.
static int32_t random_token(Timer *timer, int64_t vocabulary) {
  const minf_tokenizer *tokenizer = minf_model_tokenizer(timer->model);
  int32_t id = 0;
  for (int tries = 0; vocabulary > 1 && tries < 100; tries++) {
    timer->random = timer->random * 6364136223846793005ULL + 1442695040888963407ULL;
    id = 1 + (int32_t)((timer->random >> 33) % (uint64_t)(vocabulary - 1));
    size_t length = 0;
    if (!tokenizer || minf_token_bytes(tokenizer, id, &length)) break;
  }
  return id;
}

static size_t new_tokens_of(const minf_request *request) {
  size_t prompt_count = 0, count = 0;
  minf_request_tokens(request, &prompt_count, &count);
  return count - prompt_count;
}

// Steps until every request has `wanted` new tokens, and returns how many they have in all.
static double step_until(Timer *timer, size_t wanted) {
  for (int i = 0; i < timer->row->batch; i++) {
    while (new_tokens_of(timer->requests[i]) < wanted) {
      check(minf_step(timer->engine));
      check(minf_request_read(timer->requests[i], NULL, NULL));
      exit_if_interrupted();
    }
  }
  size_t total = 0;
  for (int i = 0; i < timer->row->batch; i++) total += new_tokens_of(timer->requests[i]);
  return (double)total;
}

static TimedRun run_trial(Timer *timer, size_t prompt_tokens, int new_tokens) {
  const size_t batch = (size_t)timer->row->batch;
  const int64_t vocabulary = minf_model_get(timer->model, "vocabulary");
  for (size_t i = 0; i < batch * prompt_tokens; i++) timer->prompts[i] = random_token(timer, vocabulary);
  set_integer_option(timer->row->options, "max-tokens", new_tokens);
  const int64_t launches = minf_engine_get(timer->engine, "launches");

  const double start = seconds_now();
  for (size_t i = 0; i < batch; i++) {
    check(minf_submit(timer->engine, timer->row->options, timer->prompts + i * prompt_tokens, prompt_tokens,
                      &timer->requests[i]));
  }
  const double early = step_until(timer, 1);
  if (timer->profiles_decode) json_object_put(take_profile(timer->engine));
  const double first = seconds_now();
  const double all = step_until(timer, (size_t)new_tokens);
  const double end = seconds_now();

  for (size_t i = 0; i < batch; i++) minf_request_free(timer->requests[i]);
  return (TimedRun){first - start, end - first, all - early,
                    (double)(minf_engine_get(timer->engine, "launches") - launches)};
}

static Spread spread_of(double *values, int count) {
  sort_numbers(values, (size_t)count);
  return (Spread){(values[(count - 1) / 2] + values[count / 2]) / 2, values[0], values[count - 1]};
}

// A GPU records a graph the second time it meets a shape, which no timed run should pay for.
static void warm_up(Timer *timer, size_t prompt_tokens, int new_tokens) {
  const bool gpu = minf_model_get(timer->model, "gpu") == 1;
  run_trial(timer, prompt_tokens, gpu ? new_tokens : min_int(new_tokens, CPU_WARM_UP_TOKENS));
  if (gpu) run_trial(timer, prompt_tokens, new_tokens);
}

// Run 0 is the warm-up.
static void show_progress(const Timer *timer, const char *test, int run) {
  Bench *bench = timer->bench;
  const double runs = 2.0 * (double)bench->count * ((double)bench->repeats + 1);
  progress_show(&bench->progress, (double)bench->runs_done++ / runs, "%s: %s, run %d of %d",
                timer->row->label.bytes, test, run + 1, bench->repeats + 1);
}

static void time_prefill(Timer *timer, double *rates) {
  Row *row = timer->row;
  show_progress(timer, "prefill", 0);
  warm_up(timer, (size_t)row->prefill_tokens, 1);
  for (int run = 1; run <= timer->bench->repeats; run++) {
    show_progress(timer, "prefill", run);
    const TimedRun trial = run_trial(timer, (size_t)row->prefill_tokens, 1);
    rates[run - 1] = (double)row->batch * row->prefill_tokens / trial.first_seconds;
  }
  row->prefill = spread_of(rates, timer->bench->repeats);
  row->first_token_seconds = (double)row->batch * row->prefill_tokens / row->prefill.median;
}

static void time_decode(Timer *timer, double *rates, double *waits) {
  Row *row = timer->row;
  const size_t prompt = (size_t)row->decode_prompt_tokens;
  show_progress(timer, "decode", 0);
  const double prompt_launches = run_trial(timer, prompt, 1).launches;
  warm_up(timer, prompt, row->new_tokens);
  for (int run = 1; run <= timer->bench->repeats; run++) {
    show_progress(timer, "decode", run);
    const TimedRun trial = run_trial(timer, prompt, row->new_tokens);
    rates[run - 1] = trial.decoded / trial.decode_seconds;
    waits[run - 1] = trial.first_seconds;
    row->launches_per_token = (trial.launches - prompt_launches) / (row->new_tokens - 1);
  }
  row->decode = spread_of(rates, timer->bench->repeats);
  row->first_token_seconds = spread_of(waits, timer->bench->repeats).median;
  // A step reads the weights once, and each sequence's cache or, in some share of the layers, its window.
  const minf_model *model = timer->model;
  const double length = (double)prompt + row->new_tokens / 2.0;
  const double share =
      (double)minf_model_get(model, "window_layers") / (double)minf_model_get(model, "layers");
  const double cached = length - share * fmax(length - (double)minf_model_get(model, "window"), 0);
  const double token_bytes = (double)minf_engine_get(timer->engine, "weight_bytes") / row->batch +
                             cached * (double)minf_engine_get(timer->engine, "kv_bytes_per_token");
  row->bytes_per_second = token_bytes * row->decode.median;
}

// A GPU's energy counter ticks only every 20 to 100 ms. So a thread watches for the ticks, and the mean power
// is taken from the first to the last.
typedef struct {
  const minf_model *model;
  atomic_bool stops;
  double watts;  // NaN until the counter has ticked twice
} PowerMeter;

static void *watch_energy(void *context) {
  PowerMeter *meter = context;
  int64_t last = minf_model_get(meter->model, "energy_millijoules"), first = -1;
  double first_seconds = 0;
  while (!meter->stops) {
    usleep(METER_PAUSE_MICROSECONDS);
    const int64_t count = minf_model_get(meter->model, "energy_millijoules");
    if (count <= last) continue;
    last = count;
    if (first >= 0) {
      meter->watts = 1e-3 * (double)(last - first) / (seconds_now() - first_seconds);
    } else {
      first = count;
      first_seconds = seconds_now();
    }
  }
  return NULL;
}

// In runs of its own, since reading the counter might disturb a timed one. The prompts' energy is included.
static void measure_energy(Timer *timer) {
  Row *row = timer->row;
  PowerMeter meter = {.model = timer->model, .watts = NAN};
  pthread_t thread;
  if (minf_model_get(timer->model, "energy_millijoules") < 0) return;
  if (pthread_create(&thread, NULL, watch_energy, &meter) != 0) return;
  const double start = seconds_now();
  double tokens = 0, seconds = 0;
  while (seconds < ENERGY_SECONDS) {
    run_trial(timer, (size_t)row->decode_prompt_tokens, row->new_tokens);
    tokens += (double)row->batch * row->new_tokens;
    seconds = seconds_now() - start;
  }
  meter.stops = true;
  pthread_join(thread, NULL);
  row->watts = meter.watts;
  row->joules_per_token = row->watts * seconds / tokens;
}

static json_object *profile_test(Timer *timer, const char *test, int prompt_tokens, int new_tokens) {
  timer->profiles_decode = new_tokens > 1;
  run_trial(timer, (size_t)prompt_tokens, min_int(new_tokens, 2));
  json_object_put(take_profile(timer->engine));
  run_trial(timer, (size_t)prompt_tokens, new_tokens);
  json_object *profile = take_profile(timer->engine);
  if (argument(timer->bench->arguments, "trace"))
    trace_add(&timer->bench->trace, phrase("%s: %s", timer->row->label.bytes, test).text, profile);
  json_object_object_del(profile, "calls");  // they would count toward the next row's peak on the CPU
  return profile;
}

// On an engine of its own, so that the timed runs pay nothing for it.
static void profile_row(Timer *timer) {
  Row *row = timer->row;
  minf_engine_close(timer->engine);
  minf_options *options = copy_options(row->options);
  minf_options_on_notice(options, NULL, NULL);  // the first engine gave them
  set_option(options, "profile", "on");
  timer->engine = open_engine(timer->model, options);
  minf_options_free(options);
  row->prefill_profile = profile_test(timer, "prefill", row->prefill_tokens, 1);
  if (row->new_tokens == 1) return;
  row->decode_profile =
      profile_test(timer, "decode", row->decode_prompt_tokens, min_int(row->new_tokens, PROFILED_STEPS + 1));
}

void time_row(Bench *bench, Row *row, minf_model *model) {
  Timer timer = {bench, row, model, .engine = open_row_engine(row, model, bench->arguments), .random = 1};
  timer.requests = (minf_request **)new_items((size_t)row->batch, sizeof(minf_request *));
  timer.prompts = new_items((size_t)row->batch * (size_t)row->prefill_tokens, sizeof(int32_t));
  double *samples = new_items(2 * (size_t)bench->repeats, sizeof(double));

  row->decode = (Spread){NAN, NAN, NAN};
  row->launches_per_token = row->bytes_per_second = row->watts = row->joules_per_token = NAN;
  time_prefill(&timer, samples);
  if (row->new_tokens > 1) time_decode(&timer, samples, samples + bench->repeats);
  if (row->new_tokens > 1) measure_energy(&timer);
  row->peak_bytes = minf_engine_get(timer.engine, "peak_bytes");
  row->model = describe_model(model);
  row->engine = describe_engine(timer.engine);
  if (wants_profile(bench->arguments)) profile_row(&timer);

  free(samples);
  free(timer.prompts);
  free((void *)timer.requests);
  minf_engine_close(timer.engine);
}

// `mini-infer batch`: an answer for each record of a file, in the same order.
//
// Each record is a request on the server's path, which this one thread drives, so that what shares a step
// never depends on timing. On a GPU, and with AMX, sums round differently in other company, and a draw can
// then fall on another token. So the records run in blocks, each on a fresh engine: there a resumed run
// starts its block again, and gets the same bits.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/file.h"
#include "tools/batch/item.h"
#include "tools/batch/output.h"
#include "tools/common/terminal.h"

enum {
  GPU_SEQUENCES = 512,
  CPU_SEQUENCES = 64,
  // A block's records for each sequence. Steps thin out at its end, which costs a GPU more than the CPU.
  GPU_BLOCK_ROUNDS = 64,
  CPU_BLOCK_ROUNDS = 16,
  BLOCK_BYTES = 64 << 20,
  MAX_NOTICES = 5,
};

typedef struct {
  size_t written, failures, cut, empty, prompt_tokens, new_tokens;
  TextBuffer first_failure;
} Totals;

typedef struct {
  ItemSource source;
  Output output;
  minf_model *model;
  minf_options *options;
  Service service;
  Item *items;  // the block: [count], of at most `block`
  size_t count, capacity, block;
  bool repeats;    // what an earlier run wrote of an unfinished block
  Item **running;  // [sequences]
  size_t sequences;
  size_t records;             // that were read
  size_t kept, old_failures;  // that an earlier run wrote, and those of them that are errors
  size_t line, notices;       // of the record that is being started; from the library
  TextBuffer setup, out;
  Totals totals;
  double start, fraction_done;
  Progress progress;
} Batch;

static void show_notice(void *context, const char *message) {
  Batch *batch = context;
  if (batch->notices++ >= MAX_NOTICES) return;
  note("line %zu: %s%s", batch->line, message,
       batch->notices == MAX_NOTICES ? " (no more such notices follow)" : "");
}

// Flags that no request can run with are wrong usage, and not the fault of every record.
static void try_flags(Batch *batch, minf_engine *engine) {
  minf_request *request = NULL;
  check(minf_submit(engine, batch->options, &(int32_t){0}, 1, &request));
  minf_request_free(request);
  if (!batch->source.as_chat) return;
  const char *role = "user", *content = "Hello";
  int32_t *ids = NULL;
  check(minf_chat_prompt(minf_model_tokenizer(batch->model), batch->options, &role, &content,
                         &(size_t){strlen(content)}, 1, &ids, &(size_t){0}, NULL, NULL));
  minf_free(ids);
}

static void open_service(Batch *batch, const Arguments *arguments) {
  minf_options *options = batch->options = options_from(arguments);
  minf_model *model = batch->model = open_model(arguments->model, options, true);
  const minf_tokenizer *tokenizer = tokenizer_of(model, arguments->model);
  const bool gpu = minf_model_get(model, "gpu") == 1;
  json_object *about = describe_model(model);
  const bool deterministic = argument_on(arguments, "deterministic");
  batch->repeats = !deterministic && (gpu || path_has_suffix(field(about, "device_name"), "amx"));
  json_object_put(about);
  batch->sequences = argument_integer(arguments, "sequences", gpu ? GPU_SEQUENCES : CPU_SEQUENCES);
  batch->block = argument_integer(arguments, "block",
                                  (int)batch->sequences * (gpu ? GPU_BLOCK_ROUNDS : CPU_BLOCK_ROUNDS));
  batch->running = (Item **)new_items(batch->sequences, sizeof(Item *));
  set_integer_option(options, "sequences", (int64_t)batch->sequences);
  set_option(options, "cache-sizing", "memory");
  set_integer_option(options, "job-tokens", INT32_MAX);  // one job, so that its requests start in order
  if (batch->source.has_logprobs) set_option(options, "logprobs", "on");

  minf_engine *engine = open_engine(model, options);
  minf_options_on_notice(options, NULL, NULL);
  set_integer_option(options, "cache-tokens", minf_engine_get(engine, "cache_tokens"));  // for every block
  try_flags(batch, engine);
  batch->setup = setup_line(model, engine);
  output_begin(&batch->output, arguments, model, engine);
  Flag limit;
  find_flag(arguments->command, "--max-tokens", &limit);
  batch->service =
      (Service){.model = model,
                .tokenizer = tokenizer,
                .options = options,
                .has_token_limit = true,
                .token_limit = argument_integer(arguments, limit.name, (int)strtol(limit.fallback, NULL, 10)),
                .name = arguments->model,
                .context = (int)minf_engine_get(engine, "context"),
                .vocabulary = (int)minf_model_get(model, "vocabulary"),
                .capacity = INT32_MAX,
                .share = (int64_t)batch->sequences,
                .max_output = INT32_MAX};
  memset(batch->service.sampling_flags, true, sizeof batch->service.sampling_flags);
  minf_engine_close(engine);
}

// Marks the record if the output has its answer already.
static void compare_with_output(Batch *batch, Item *item) {
  const char *line = NULL;
  size_t length = 0;
  if (!output_next_old(&batch->output, &line, &length)) return;
  const Match match = item_match(item, line, length);
  if (match == MATCH_NONE) {
    fail("cannot resume: line %zu of %s is not the answer to line %zu of %s; one of the two has changed",
         batch->records, batch->output.path, item->line, batch->source.reader.input->name);
  }
  item->is_written = true;
  batch->kept++;
  batch->old_failures += match == MATCH_ERROR;
}

// Returns why the block ended. Only stdout gets answers when the input pauses: a file's blocks must not
// depend on timing.
static LineResult read_block(Batch *batch) {
  batch->count = 0;
  for (size_t bytes = 0; batch->count < batch->block && bytes < BLOCK_BYTES; batch->count++) {
    if (!grow_array(&batch->items, &batch->capacity, batch->count + 1, sizeof(Item), &(Error){0}))
      fail_out_of_memory();
    Item *item = &batch->items[batch->count];
    const LineResult result =
        item_read(&batch->source, batch->output.path || !batch->count, batch->records, item);
    if (result != LINE_READ) return result;
    batch->records++;
    compare_with_output(batch, item);
    bytes += item->record.json.length + item->record.text.length;
  }
  return LINE_READ;
}

static void count_item(Totals *totals, const Item *item) {
  totals->written++;
  totals->cut += item->is_cut;
  totals->empty += item->is_empty;
  totals->prompt_tokens += item->prompt_tokens;
  totals->new_tokens += item->new_tokens;
  if (item->record.error.length && totals->failures++ == 0)
    buffer_format(&totals->first_failure, "line %zu: %s", item->line, item->record.error.bytes);
}

// Returns the first item from `next` on that is unfinished.
static size_t write_finished(Batch *batch, size_t next) {
  for (; next < batch->count && batch->items[next].is_finished; next++) {
    Item *item = &batch->items[next];
    if (!item->is_written) {
      buffer_add(&batch->out, item->record.json.bytes, item->record.json.length);
      count_item(&batch->totals, item);
    }
    batch->fraction_done = item->fraction_read;
    item_free(item);
  }
  if (!batch->out.length) return next;
  if (isatty(batch->output.descriptor)) progress_clear(&batch->progress);
  output_write(&batch->output, &batch->out);
  return next;
}

static double rate(const Batch *batch) {
  return (double)batch->service.metrics.generated_tokens / (seconds_now() - batch->start);
}

static void pause_between_steps(Batch *batch) {
  progress_show(&batch->progress, batch->source.reader.input->size ? batch->fraction_done : -1,
                "%s records, %s tokens/s", figure_count((int64_t)(batch->kept + batch->totals.written)).text,
                figure_rate(rate(batch)).text);
  if (interrupted() && batch->output.is_file)
    note("%s holds %zu records; the same command with --resume continues it", batch->output.path,
         batch->kept + batch->totals.written);
  exit_if_interrupted();
}

static void run_block(Batch *batch) {
  Service *service = &batch->service;
  if (!service->engine) {
    minf_options_on_notice(batch->options, NULL, NULL);  // it gave them the first time
    service->engine = open_engine(batch->model, batch->options);
    minf_options_on_notice(batch->options, show_notice, batch);
  }
  for (size_t started = 0, running = 0, written = 0; written < batch->count;) {
    while (started < batch->count && running < batch->sequences) {
      Item *item = &batch->items[started++];
      batch->line = item->line;
      item->is_finished = item->is_written && !batch->repeats;
      if (!item->is_finished) item_start(item, service);
      if (!item->is_finished) batch->running[running++] = item;
    }
    check(minf_step(service->engine));
    const size_t stepped = running;
    running = 0;
    for (size_t i = 0; i < stepped; i++) {
      item_advance(batch->running[i], service);
      if (!batch->running[i]->is_finished) batch->running[running++] = batch->running[i];
    }
    written = write_finished(batch, written);
    pause_between_steps(batch);
  }
}

static void note_resumption(const Batch *batch) {
  size_t again = 0;
  while (batch->repeats && batch->items[again].is_written) again++;
  const Phrase why = phrase("; the last %zu run again, so that the rest come out as they would have", again);
  note("resuming after %zu record%s%s", batch->kept, plural(batch->kept), again ? why.text : "");
}

static void run_blocks(Batch *batch) {
  for (LineResult result = LINE_READ; result != LINE_NO_MORE;) {
    result = read_block(batch);
    if (!batch->count || batch->items[batch->count - 1].is_written) {
      for (size_t i = 0; i < batch->count; i++) item_free(&batch->items[i]);
      continue;
    }
    if (batch->kept && !batch->totals.written) note_resumption(batch);
    run_block(batch);
    if (result == LINE_NOT_YET) continue;
    minf_engine_close(batch->service.engine);
    batch->service.engine = NULL;
  }
  if (output_next_old(&batch->output, &(const char *){0}, &(size_t){0})) {
    fail("cannot resume: %s has more lines than the %zu records of %s; one of the two has changed",
         batch->output.path, batch->records, batch->source.reader.input->name);
  }
}

static void report_totals(const Batch *batch) {
  const Totals *totals = &batch->totals;
  const char *input = batch->source.reader.input->name;
  const size_t answered = totals->written - totals->failures;
  report("answered %s record%s in %.2f s: %s tokens read and %s written, %s tokens/s; %s",
         figure_count((int64_t)answered).text, plural(answered), seconds_now() - batch->start,
         figure_count((int64_t)totals->prompt_tokens).text, figure_count((int64_t)totals->new_tokens).text,
         figure_rate(rate(batch)).text, batch->setup.bytes);
  if (!batch->records) note("%s has no records", input);
  if (batch->kept && !totals->written) note("%s was complete already", batch->output.path);
  if (totals->cut)
    note("%zu record%s ended early, at the context's %d tokens", totals->cut, plural(totals->cut),
         batch->service.context);
  if (2 * totals->empty > answered)
    note("%zu text%s ended at once; a model that was tuned to chat needs --chat", totals->empty,
         plural(totals->empty));
  if (totals->failures) {
    note("%zu record%s of %s could not be answered, starting with %s", totals->failures,
         plural(totals->failures), input, totals->first_failure.bytes);
  }
  if (batch->old_failures)
    note("%zu record%s of an earlier run could not be answered", batch->old_failures,
         plural(batch->old_failures));
}

static int command_batch(const Arguments *arguments) {
  Batch batch = {0};
  items_open(&batch.source, arguments);
  batch.output = output_open(arguments);
  open_service(&batch, arguments);
  batch.start = seconds_now();
  run_blocks(&batch);
  progress_clear(&batch.progress);
  output_close(&batch.output);
  report_totals(&batch);

  minf_engine_close(batch.service.engine);
  minf_model_close(batch.model);
  minf_options_free(batch.options);
  items_close(&batch.source);
  free(batch.items);
  free((void *)batch.running);
  buffer_free(&batch.setup);
  buffer_free(&batch.out);
  buffer_free(&batch.totals.first_failure);
  return batch.totals.failures || batch.old_failures ? EXIT_FAILURE : EXIT_SUCCESS;
}

static const Flag flags[] = {
    RECORD_FLAGS,
    {"column", STRING("NAME"), "prompt",
     "The table's column of prompts, in any letter case, or the field of JSON Lines."},
    {"chat", SWITCH, "", "Send each prompt as a user's message, through the model's chat template."},
    {"system", STRING("TEXT"), "", "A system message before each prompt; implies --chat."},
    {"output", STRING("FILE"), "", "Write to this new file, and its settings to FILE.settings."},
    {"resume", SWITCH, "", "Continue the output file, if there is one."},
    {"block", AT_LEAST(1), "64 x --sequences on a GPU, 16 x on the CPU",
     "The records that are held at once; on a GPU, --resume repeats an unfinished block."},
    {"sequences", INTEGER_IN(1, 4096), "512 on a GPU, 64 on the CPU", "The most records in one step."},
    {"cache-tokens", AT_LEAST(0), "0",
     "The KV cache's capacity; 0 is a context for each sequence, within 4 GiB on a GPU and 512 MiB on the "
     "CPU."},
    {"json", SWITCH, "", "Changes nothing: the output is JSON Lines."},
    {0},
};

const Command batch_command = {
    .name = "batch",
    .usage = "-f FILE [FLAGS]",
    .summary = "Continue or answer each line, JSON record or row of a table.",
    .example = "mini-infer batch -f prompts.jsonl -n 64 --output answers.jsonl --resume",
    .flags = flags,
    .options =
        "model engine text request thinking split-reasoning -profile -cache-sizing -score-from "
        "-distributions -job-tokens "
        "-private",
    .run = command_batch,
};

#include "tools/common/hints.h"

#include <ctype.h>
#include <string.h>

#include "tools/common/terminal.h"

typedef struct {
  const char *theirs, *ours;
} Synonyms;

// Mostly the words of llama.cpp, vLLM and transformers. The first row whose flag the command takes counts.
static const Synonyms FLAG_SYNONYMS[] = {
    {"max-model-len ctx-size n-ctx num-ctx ctx c context-length context-size max-seq-len", "--context"},
    {"n-predict num-predict predict max-new-tokens max-completion-tokens n-gen", "--max-tokens"},
    {"repeat-penalty", "--repetition-penalty"},
    {"reverse-prompt stop-strings", "--stop"},
    {"do-sample sample", "--temperature"},
    {"greedy", "--temperature 0"},
    {"t n-threads num-threads", "--threads"},
    {"s", "--seed"},
    {"gpu ngl n-gpu-layers gpu-layers", "--device cuda"},
    {"torch-dtype precision", "--dtype"},
    {"quantization q", "--quantize"},
    {"load-in-8bit 8bit", "--quantize int8"},
    {"load-in-4bit 4bit", "--quantize int4"},
    {"flash-attn fa", "--attention flash"},
    {"enforce-eager", "--graphs off"},
    {"cuda-graphs", "--graphs on"},
    {"no-fusion", "--kernels unfused"},
    {"batch-size b", "--batch"},
    {"max-num-seqs parallel np batch-size", "--sequences"},
    {"max-num-batched-tokens ubatch-size", "--step-tokens"},
    {"gpu-memory-utilization", "--cache-tokens"},
    {"kv-cache-dtype cache-type-k cache-type-v ctk ctv", "--kv-dtype"},
    {"enable-prefix-caching cache-prompt", "--prefix-reuse"},
    {"speculative speculative-config num-speculative-tokens prompt-lookup-num-tokens draft draft-max",
     "--speculate"},
    {"batch-invariant enable-deterministic-inference reproducible", "--deterministic"},
    {"schema json-schema-file response-format guided-json", "--json-schema"},
    {"reasoning-parser reasoning-format separate-reasoning", "--split-reasoning"},
    {"served-model-name alias", "--model-name"},
    {"allowed-origins cors-origin cors-origins origin origins", "--cors"},
    {"system-prompt sys", "--system"},
    {"chat-template-file", "--chat-template"},
    {"adapter peft lora-path lora-modules", "--lora"},
    {"local-files-only", "--offline"},
    {"input i input-file prompt-file", "--file"},
    {"out o output-file", "--output"},
    {"text", "--prompt"},
    {"csv", "--format csv to read it, or --output-format csv to write it"},
    {"text-column field", "--column"},
};

static const Synonyms VALUE_SYNONYMS[] = {
    {"float16 fp16 half", "f16"},
    {"bfloat16", "bf16"},
    {"float32 fp32 float", "f32"},
    {"8 8bit i8 q8 q8-0", "int8"},
    {"gpu", "cuda"},
    {"true yes 1", "on"},
    {"false no 0", "off"},
    {"off false no", "none"},
    {"json ndjson", "jsonl"},
    {"txt lines plain", "text"},
    {"eager", "naive"},
    {"flash-attention-2", "flash"},
    {"4 4bit i4 q4 q4-0 q4-1 q4-k-m nf4", "int4"},
};

// In lower case, and with - for _.
static Phrase usual_spelling(const char *word) {
  Phrase usual = phrase("%s", word);
  for (char *at = usual.text; *at; at++) *at = (char)(*at == '_' ? '-' : tolower((unsigned char)*at));
  return usual;
}

// The choice of `flag` that `typed` stands for, or "".
static Phrase choice_meant(const Flag *flag, const char *typed) {
  const char *choices = flag->type == FLAG_SWITCH ? "on, off" : flag->values;
  if (flag->type != FLAG_CHOICE && flag->type != FLAG_SWITCH && strcmp(flag->name, "device") != 0)
    return (Phrase){0};
  const Phrase usual = usual_spelling(typed);
  if (has_word(choices, usual.text)) return usual;
  for (size_t i = 0; i < COUNT_OF(VALUE_SYNONYMS); i++) {
    if (has_word(VALUE_SYNONYMS[i].theirs, usual.text) && has_word(choices, VALUE_SYNONYMS[i].ours))
      return phrase("%s", VALUE_SYNONYMS[i].ours);
  }
  return (Phrase){0};
}

void refuse_other_spelling(const Flag *flag, const char *value) {
  const Phrase meant = choice_meant(flag, value);
  if (*meant.text && strcmp(meant.text, value) != 0) {
    fail_usage("--%s cannot be '%s'; did you mean --%s%c%s?", flag->name, value, flag->name,
               flag->type == FLAG_SWITCH ? '=' : ' ', meant.text);
  }
  if (!strcmp(flag->name, "dtype") && has_word("int8 int4", value))
    fail_usage("--dtype cannot be '%s'; did you mean --quantize %s?", value, value);
  if (!strcmp(flag->name, "quantize") &&
      has_word("awq gptq fp8 compressed-tensors", usual_spelling(value).text))
    fail_usage("--quantize cannot be '%s'; a checkpoint that is quantized so loads without a flag", value);
}

enum { LONGEST_NAME = 40 };

// Insertions, deletions, changes and swaps of neighbours, whatever the case.
static int edit_distance(const char *typed, const char *name) {
  const size_t rows = strnlen(typed, LONGEST_NAME);
  const size_t columns = strnlen(name, LONGEST_NAME);
  int cost[LONGEST_NAME + 1][LONGEST_NAME + 1] = {{0}};
  for (size_t i = 0; i <= rows; i++) {
    for (size_t j = 0; j <= columns; j++) {
      int best = (int)(i + j);
      if (i && j) {
        best = cost[i - 1][j - 1] + (tolower((unsigned char)typed[i - 1]) != name[j - 1]);
        if (cost[i - 1][j] < best) best = cost[i - 1][j] + 1;
        if (cost[i][j - 1] < best) best = cost[i][j - 1] + 1;
      }
      const bool swapped = i > 1 && j > 1 && typed[i - 1] == name[j - 2] && typed[i - 2] == name[j - 1];
      cost[i][j] = swapped && cost[i - 2][j - 2] < best ? cost[i - 2][j - 2] + 1 : best;
    }
  }
  return cost[rows][columns];
}

typedef struct {
  const char *typed, *name;  // the name is NULL while none is near
  int distance;
} Guess;

static void consider(Guess *guess, const char *name) {
  const size_t length = strlen(guess->typed);
  int distance = edit_distance(guess->typed, name);
  const bool related = length >= 3 && (!strncmp(name, guess->typed, length) || strstr(guess->typed, name));
  if (related && distance > 2) distance = 2;
  if ((related || 3 * distance <= (int)length + 1) && (!guess->name || distance < guess->distance)) {
    guess->name = name;
    guess->distance = distance;
  }
}

void fail_unknown_command(Commands commands, const char *name) {
  Guess guess = {.typed = name};
  for (; *commands; commands++) consider(&guess, (*commands)->name);
  if (has_word("generate complete", name)) guess.name = "run";
  if (name[0] == '-') fail_usage("a command must come before %s; mini-infer --help lists them", name);
  if (guess.name) fail_usage("unknown command '%s'; did you mean '%s'?", name, guess.name);
  fail_usage("unknown command '%s'; mini-infer --help lists them", name);
}

// What to write for another engine's flag, for a value given as a flag (--int8), or for --no-NAME; or "".
static Phrase flag_meant(const Command *command, const char *name) {
  Flag flag;
  for (size_t i = 0; i < COUNT_OF(FLAG_SYNONYMS); i++) {
    const char *ours = FLAG_SYNONYMS[i].ours;
    if (has_word(FLAG_SYNONYMS[i].theirs, name) &&
        find_flag(command, phrase("%.*s", (int)strcspn(ours, " "), ours).text, &flag))
      return phrase("%s", ours);
  }
  for (size_t i = 0; command_flag(command, i, &flag); i++) {
    const Phrase choice = choice_meant(&flag, name);
    if (*choice.text && !has_word("on off auto default none", choice.text))
      return phrase("--%s %s", flag.name, choice.text);
    if (!strncmp(name, "no-", 3) && !strcmp(name + 3, flag.name) && *choice_meant(&flag, "off").text)
      return phrase("--%s=%s", flag.name, choice_meant(&flag, "off").text);
  }
  return (Phrase){0};
}

void fail_unknown_flag(Commands commands, const Command *command, const char *word) {
  const Phrase name = usual_spelling(word + strspn(word, "-"));
  const Phrase meant = flag_meant(command, name.text);
  if (*meant.text) fail_usage("unknown flag %s; did you mean %s?", word, meant.text);
  if (has_word("output out o", name.text))
    fail_usage("unknown flag %s; results go to standard output, so end the command with > FILE", word);
  Flag flag;
  for (; *commands; commands++) {
    if (find_flag(*commands, word, &flag))
      fail_usage("%s does not take %s, which is a flag of %s", command->name, word, (*commands)->name);
  }
  if (!command->operands && has_word("model m hf hf-repo model-path", name.text))
    fail_usage("unknown flag %s; name the model without one: mini-infer %s MODEL", word, command->name);
  Guess guess = {.typed = name.text};
  for (size_t i = 0; command_flag(command, i, &flag); i++) consider(&guess, flag.name);
  if (guess.name) fail_usage("unknown flag %s; did you mean --%s?", word, guess.name);
  fail_usage("unknown flag %s; mini-infer %s --help lists them", word, command->name);
}

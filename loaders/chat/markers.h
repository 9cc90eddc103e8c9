// How models set their reasoning and their tool calls off from the rest of a reply.
#pragma once

#include <stddef.h>

#define REASONING_OPENS "<think>"
#define REASONING_CLOSES "</think>"
enum { MAX_GAP = 2 };  // line ends after the reasoning, which belong neither to it nor to the reply

// Where a prompt leaves the reply's reasoning.
typedef enum { REASONING_NONE, REASONING_MAY_OPEN, REASONING_IS_OPEN, REASONING_STARTS } ReasoningStart;

// A reply's calls are  MARKER OPENING call [SEPARATOR call]... CLOSING,  where a call is the rest of a JSON
// object after NAME_KEY:  "NAME", "KEY": {...}}.  Spaces and line ends between calls are optional.
#define NAME_KEY "{\"name\":"
typedef struct {
  const char *marker;  // its first byte occurs in it only once
  const char *opening, *key;
  const char *separator;  // NULL if a reply has just one call
  const char *closing;
} CallSyntax;

typedef enum {
  CALLS_TAGGED,  // Qwen, SmolLM3, Hermes, and any model whose template has none of these
  CALLS_LISTED,  // Mistral
  CALLS_BARE,    // Llama 3. Text may hold this marker too, so it counts only at the start of a reply
  CALL_STYLES
} CallStyle;

static const CallSyntax CALL_SYNTAX[CALL_STYLES] = {
    [CALLS_TAGGED] = {"<tool_call>", "\n" NAME_KEY, "arguments", "\n</tool_call>\n<tool_call>\n" NAME_KEY,
                      "\n</tool_call>"},
    [CALLS_LISTED] = {"[TOOL_CALLS]", " [" NAME_KEY, "arguments", ", " NAME_KEY, "]"},
    [CALLS_BARE] = {NAME_KEY, "", "parameters", NULL, ""},
};

enum { MAX_CALLS = 64 };  // in one reply

// The special tokens that transformers gives a template as variables: `bos_token` and its like.
#pragma once

#include "loaders/chat/value.h"
#include "loaders/tokenizer/tokenizer.h"

// A dict, in the machine's memory. `config` is tokenizer_config.json, or empty if there is none.
Value tokens_read(Machine *machine, const Tokenizer *tokenizer, const Json *config);

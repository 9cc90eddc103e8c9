// The fields that both kinds of completion share, as options of the library.
#pragma once

#include "tools/server/service.h"

// Also refuses what the server does not implement, and a model that it does not serve.
bool read_parameters(Job *job, const Members *fields, const Service *service);

// `param` is the field with the number of likeliest tokens.
bool ask_for_logprobs(Job *job, const Members *fields, const char *param);

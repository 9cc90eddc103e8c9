// An embedding in JSON, as `embed` and the server write it.
#pragma once

#include "engine/base/json_writer.h"
#include "engine/include/mini_infer.h"

// A finished request's field "embedding": a list of numbers, or with `as_base64` their little-endian f32
// bytes. With `per_token` it is a list of such vectors.
void emit_embedding(TextBuffer *json, const minf_request *request, bool per_token, bool as_base64);

#include "loaders/checkpoint/mistakes.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/buffer.h"
#include "engine/base/file.h"
#include "engine/base/memory.h"
#include "engine/base/utf8.h"
#include "loaders/json.h"

typedef struct {
  const char *sign;
  ErrorKind kind;
  const char *explanation;
} Mistake;

#define PICKLE "a PyTorch pickle"
#define GGUF "a GGUF file, which is llama.cpp's format; use the model's safetensors checkpoint"
#define KERAS "a TensorFlow checkpoint; load it in transformers and call save_pretrained"
#define LORA "a LoRA adapter, not to a whole model; save it with peft's save_pretrained, and name that folder"
#define BITSANDBYTES "a checkpoint that bitsandbytes quantized, which is not supported; " REMEDY_QUANTIZED

// As one word for a shell, which no program takes for a flag.
static void put_path(TextBuffer *out, const char *path) {
  static const char plain[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789/._-";
  const char *quote = path[strspn(path, plain)] ? "'" : "";
  buffer_format(out, "%s%s", quote, *path == '-' ? "./" : "");
  for (; *path; path++) buffer_format(out, *path == '\'' ? "%c\\''" : "%c", *path);
  buffer_format(out, "%s", quote);
}

// Ends the message about a pickle with the command that converts it.
static void add_conversion(const Mistake *mistake, const char *file, Error *error) {
  if (!path_has_suffix(mistake->explanation, PICKLE)) return;
  TextBuffer text = {0};
  buffer_format(&text, "%s; convert it with `python3 tools/convert_checkpoint.py ", error->message);
  put_path(&text, file);
  buffer_format(&text, " converted-model`");
  if (buffer_check(&text, error)) error_set(error, mistake->kind, "%s", text.bytes);
  buffer_free(&text);
}

bool explain_wrong_file(const char *file, const unsigned char *bytes, size_t size, Error *error) {
  static const Mistake starts[] = {
      {"version https://git-lfs", ERROR_FILE, "a Git LFS pointer, not the weights; run `git lfs pull`"},
      {"<", ERROR_FILE,
       "an HTML page, not the weights; download the raw file (resolve/, not blob/, in its address)"},
      {"{", ERROR_FILE, "JSON, not the weights; name the model's folder or its .safetensors file"},
      {"PK\3\4", ERROR_UNSUPPORTED, "a zip archive, probably " PICKLE},
      {"\x80\2", ERROR_UNSUPPORTED, PICKLE},
      {"\x80\3", ERROR_UNSUPPORTED, PICKLE},
      {"\x80\4", ERROR_UNSUPPORTED, PICKLE},
      {"\x80\5", ERROR_UNSUPPORTED, PICKLE},
      {"GGUF", ERROR_UNSUPPORTED, GGUF},
      {"\x89HDF", ERROR_UNSUPPORTED, KERAS},
  };
  size_t at = utf8_bom_length((const char *)bytes, size);
  while (at < size && bytes[at] && strchr(" \t\r\n", bytes[at])) at++;
  for (size_t i = 0; i < COUNT_OF(starts); i++) {
    const size_t length = strlen(starts[i].sign);
    if (size - at < length || memcmp(bytes + at, starts[i].sign, length) != 0) continue;
    error_set(error, starts[i].kind, "%s: is %s", file, starts[i].explanation);
    add_conversion(&starts[i], file, error);
    return true;
  }
  return false;
}

bool explain_wrong_tensor(const char *file, const char *name, Error *error) {
  static const Mistake parts[] = {
      {".lora_", ERROR_UNSUPPORTED, LORA},
      {".SCB", ERROR_UNSUPPORTED, BITSANDBYTES},
      {".absmax", ERROR_UNSUPPORTED, BITSANDBYTES},
  };
  for (size_t i = 0; i < COUNT_OF(parts); i++) {
    if (!strstr(name, parts[i].sign)) continue;
    error_set(error, parts[i].kind, "%s: tensor %s belongs to %s", file, json_excerpt(name).text,
              parts[i].explanation);
    return true;
  }
  return false;
}

bool tensor_check_float(const Tensor *tensor, Error *error) {
  if (tensor->is_float) return true;
  return FAIL(error, ERROR_UNSUPPORTED, "%s: tensor %s has type %s; save it as F32, F16 or BF16",
              tensor->file, json_excerpt(tensor->name).text, tensor->format);
}

void explain_missing_weights(const char *folder, Error *error) {
  // The first that matches any file is the one to report.
  static const Mistake endings[] = {
      {"adapter_config.json", ERROR_UNSUPPORTED, "part of a LoRA adapter, but a whole model is needed here"},
      {"model.safetensors", ERROR_FILE,
       "a broken link or misnamed; download it again, or name that file as the model"},
      {".safetensors", ERROR_FILE,
       "there: name that file as the model, or restore the index if it is a shard"},
      {"pytorch_model.bin", ERROR_UNSUPPORTED, PICKLE},
      {".pt", ERROR_UNSUPPORTED, PICKLE},
      {".pth", ERROR_UNSUPPORTED, PICKLE},
      {".gguf", ERROR_UNSUPPORTED, GGUF},
      {".h5", ERROR_UNSUPPORTED, KERAS},
      {".bin", ERROR_UNSUPPORTED, "probably " PICKLE},
  };
  DIR *entries = opendir(folder);
  if (!entries) {
    error_set(error, ERROR_FILE, "%s: cannot open: %m", folder);
    return;
  }
  error_set(error, ERROR_FILE, "%s: has no model.safetensors or model.safetensors.index.json", folder);
  size_t best = COUNT_OF(endings);
  for (const struct dirent *entry = readdir(entries); entry; entry = readdir(entries)) {
    for (size_t i = 0; i < best; i++) {
      if (!path_has_suffix(entry->d_name, endings[i].sign)) continue;
      best = i;
      error_set(error, endings[i].kind, "%s: has no model.safetensors to load; %s is %s", folder,
                json_excerpt(entry->d_name).text, endings[i].explanation);
      char *file = path_join(folder, entry->d_name, error);
      if (file) add_conversion(&endings[i], file, error);
      free(file);
    }
  }
  closedir(entries);
}

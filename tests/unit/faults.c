#include "tests/unit/faults.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "engine/base/memory.h"

#define WRAPPED(function) __typeof__(function) __real_##function, __wrap_##function
WRAPPED(allocate);
WRAPPED(allocate_aligned);
WRAPPED(grow_array);
WRAPPED(format_text);
WRAPPED(free);
WRAPPED(open);
WRAPPED(close);
WRAPPED(read);
WRAPPED(mmap);
WRAPPED(munmap);

static atomic_int calls[FAULT_KINDS], failing[FAULT_KINDS];

// Addresses, and descriptors plus one, which are below any address.
static uintptr_t held[4096];
static int held_count;
static pthread_mutex_t held_lock = PTHREAD_MUTEX_INITIALIZER;

void faults_arm(FaultKind kind, int number) {
  for (int i = 0; i < FAULT_KINDS; i++) calls[i] = failing[i] = 0;
  failing[kind] = number;
}

int faults_calls(FaultKind kind) { return calls[kind]; }
int faults_held(void) { return held_count; }

static bool fails(FaultKind kind) { return ++calls[kind] == failing[kind]; }

static void hold(uintptr_t item) {
  pthread_mutex_lock(&held_lock);
  if (held_count == COUNT_OF(held)) abort();
  if (item) held[held_count++] = item;
  pthread_mutex_unlock(&held_lock);
}

static void release(uintptr_t item) {
  pthread_mutex_lock(&held_lock);
  int i = held_count - 1;
  while (i >= 0 && held[i] != item) i--;
  if (i >= 0) held[i] = held[--held_count];
  pthread_mutex_unlock(&held_lock);
}

// An impossible size makes the real functions fail in their own way.
void *__wrap_allocate(size_t count, size_t item_bytes, Error *error) {
  const bool failure = fails(FAULT_ALLOCATION);
  void *memory = __real_allocate(failure ? SIZE_MAX : count, failure ? 1 : item_bytes, error);
  hold((uintptr_t)memory);
  return memory;
}

void *__wrap_allocate_aligned(size_t count, size_t item_bytes, Error *error) {
  const bool failure = fails(FAULT_ALLOCATION);
  void *memory = __real_allocate_aligned(failure ? SIZE_MAX : count, failure ? 1 : item_bytes, error);
  hold((uintptr_t)memory);
  return memory;
}

bool __wrap_grow_array(void *items_address, size_t *capacity, size_t needed, size_t item_bytes,
                       Error *error) {
  if (needed <= *capacity) return true;
  uintptr_t items = 0;
  memcpy(&items, items_address, sizeof items);
  release(items);
  const bool grown = __real_grow_array(items_address, capacity, fails(FAULT_ALLOCATION) ? SIZE_MAX : needed,
                                       item_bytes, error);
  memcpy(&items, items_address, sizeof items);
  hold(items);
  return grown;
}

char *__wrap_format_text(Error *error, const char *format, ...) {
  char text[4096];
  va_list arguments;
  va_start(arguments, format);
  const size_t bytes = (size_t)vsnprintf(text, sizeof text, format, arguments) + 1;
  va_end(arguments);
  if (bytes > sizeof text) abort();
  char *copy = __wrap_allocate(bytes, 1, error);
  return copy ? memcpy(copy, text, bytes) : NULL;
}

void __wrap_free(void *memory) {
  release((uintptr_t)memory);
  __real_free(memory);
}

static bool read_fails(void) {
  if (!fails(FAULT_READ)) return false;
  errno = EIO;
  return true;
}

// Nothing under test creates a file, so there is no mode to pass on.
int __wrap_open(const char *path, int flags, ...) {
  const int file = read_fails() ? -1 : __real_open(path, flags);
  hold((uintptr_t)file + 1);
  return file;
}

int __wrap_close(int file) {
  release((uintptr_t)file + 1);
  return __real_close(file);
}

// Reads are also short, as they may be on a network file system.
ssize_t __wrap_read(int file, void *out, size_t size) {
  return read_fails() ? -1 : __real_read(file, out, size > 300 ? size / 2 : size);
}

void *__wrap_mmap(void *address, size_t size, int protection, int flags, int file, off_t offset) {
  if (file < 0) return __real_mmap(address, size, protection, flags, file, offset);
  void *mapping = read_fails() ? MAP_FAILED : __real_mmap(address, size, protection, flags, file, offset);
  if (mapping != MAP_FAILED) hold((uintptr_t)mapping);
  return mapping;
}

int __wrap_munmap(void *address, size_t size) {
  release((uintptr_t)address);
  return __real_munmap(address, size);
}

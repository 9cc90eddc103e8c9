// Makes the Nth allocation or file operation fail, and tracks what is left allocated. The linker's --wrap
// routes engine/base/memory.h and the file system calls through here. malloc itself is left alone, since
// json-c does not survive its failure.
#pragma once

#include <stdbool.h>

typedef enum { FAULT_ALLOCATION, FAULT_READ, FAULT_KINDS } FaultKind;

// Counts from now on, and fails the call of that kind with this number (from 1). With 0 none fails.
void faults_arm(FaultKind kind, int number);
int faults_calls(FaultKind kind);

// What an error must say after a failure of that kind.
static inline const char *faults_message(FaultKind kind) {
  return kind == FAULT_ALLOCATION ? "out of memory" : "Input/output error";
}

// Blocks, mappings and descriptors that were acquired through the wrapped calls and not yet released.
int faults_held(void);

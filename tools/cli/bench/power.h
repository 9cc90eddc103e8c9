// A GPU's mean power. Its energy counter ticks only every 20 to 100 ms, so a thread watches for the ticks,
// and the mean is taken from the first to the last.
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "engine/include/mini_infer.h"

typedef struct {
  const minf_model *model;
  pthread_t thread;
  atomic_bool stops;
  double watts;
} PowerMeter;

// False where the device has no counter.
bool power_start(PowerMeter *meter, const minf_model *model);
// Watts, or NaN if the counter did not tick twice.
double power_stop(PowerMeter *meter);

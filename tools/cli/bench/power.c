#include "tools/cli/bench/power.h"

#include <math.h>
#include <unistd.h>

#include "tools/common/terminal.h"

enum { PAUSE_MICROSECONDS = 2000 };

static void *watch(void *context) {
  PowerMeter *meter = context;
  int64_t last = minf_model_get(meter->model, "energy_millijoules"), first = -1;
  double first_seconds = 0;
  while (!meter->stops) {
    usleep(PAUSE_MICROSECONDS);
    const int64_t count = minf_model_get(meter->model, "energy_millijoules");
    if (count <= last) continue;
    last = count;
    if (first >= 0) {
      meter->watts = 1e-3 * (double)(last - first) / (seconds_now() - first_seconds);
    } else {
      first = count;
      first_seconds = seconds_now();
    }
  }
  return NULL;
}

bool power_start(PowerMeter *meter, const minf_model *model) {
  *meter = (PowerMeter){.model = model, .watts = NAN};
  return minf_model_get(model, "energy_millijoules") >= 0 &&
         pthread_create(&meter->thread, NULL, watch, meter) == 0;
}

double power_stop(PowerMeter *meter) {
  meter->stops = true;
  pthread_join(meter->thread, NULL);
  return meter->watts;
}

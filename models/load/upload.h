// Moves an inventory's weights onto a back end, one tensor at a time, and plans the forward pass over them.
#pragma once

#include "models/load/inventory.h"
#include "models/load/model.h"

// As model_load.
bool load_inventory(Plan *plan, const Inventory *inventory, const ModelConfig *config, Backend *backend,
                    const ModelLoadOptions *options, Error *error);

// Attaches an adapter's tensors to the sources that they change. Rows are merged as they are read, so
// joining, equalizing and quantizing all see the merged matrix, which never exists as a whole.
#pragma once

#include "models/load/inventory.h"

// For an inventory whose tensors are checked, and whose embedding and head are still two sources. Clears
// config->tied if the adapter may part them. Every tensor of the adapter must be used.
bool lora_attach(Inventory *inventory, ModelConfig *config, const Adapter *adapter, Error *error);

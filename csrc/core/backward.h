// The backward pass: the forward pass of model.cpp, call for call, in reverse.
#pragma once

#include "core/training_device.h"

namespace gptkern {

// `d_x` is the gradient of the residual stream where it leaves the last layer, for the batch's
// output rows. Layers below `first_layer` have nothing to learn, and are left out.
void backward(TrainingPass& pass, const Weights& weights, const Batch& batch, Activations d_x,
              Index first_layer);

}  // namespace gptkern

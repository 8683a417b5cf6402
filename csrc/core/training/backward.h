// The backward pass: core/forward.cpp, call for call, in reverse.
#pragma once

#include "core/training/taped_pass.h"

namespace gptkern {

// `d_outputs` is any loss's gradient by what forward() returned, and is used up. The pass ends at
// the tape's first kept layer.
//
// `hooks` is null unless the forward pass had hooks too. They see the gradient by each site's
// value. That holds back to the last site that a hook changed, since hooks are not differentiated.
void backward(TapedPass& pass, const Weights& weights, const Matrix& d_outputs, const Hooks* hooks);

}  // namespace gptkern

// Steps of SGD, Adam and AdamW over many parameters.
#include "optim/step_inputs.h"

namespace jsparse {

struct SgdSettings : StepInputs<Sgd> {
  static constexpr const char* kName = "sgd_step";
  Sgd rule{real("rate"), real("decay"), real("momentum"), real("dampening"), flag("nesterov")};
};

struct AdamSettings : StepInputs<Adam> {
  static constexpr const char* kName = "adam_step";
  Adam rule{real("rate"), real("decay"), real("beta1"), real("beta2"), real("eps"), real("steps"), flag("decoupled")};
};

JS_OPERATIONS(unit_per_float, StepOp<SgdSettings>, StepOp<AdamSettings>)

}  // namespace jsparse

// One library of kernels: a family, for one type and variant. The build includes this after the family's file.
#include "registry/runner.h"

namespace jsparse {

template <class... Ops>
void run_numbered(OperationList<Ops...>, int index, const jsparse_call& call, const jsparse_context& context) {
  ((index-- == 0 ? run_operation<Ops>(call, context) : void()), ...);
}

extern "C" JSPARSE_API jsparse_status jsparse_unit(int index, const jsparse_call* call, const jsparse_context* context,
                                                   Error* error) {
  return catching(*error, [&] { run_numbered(Operations(), index, *call, *context); });
}

}  // namespace jsparse

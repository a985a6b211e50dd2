// From the named buffers of a custom call to a problem that is safe to run.
//
// Anyone can build a custom call by hand, so nothing is taken on trust: past this point every array
// that a pass touches is known to have the right type and size.

#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "passes/problem.h"

namespace jaxrnn {

// An operand or result. Its first axis is the group axis.
struct Buffer {
  std::string_view name;
  void* address = nullptr;
  std::optional<DType> dtype;  // empty for a type that no pass takes
  std::span<const Index> shape;
};

struct Call {
  std::string_view cell;
  Index input_size = 0;
  Index hidden_size = 0;
  Index output_size = 0;
  std::string_view activation = "identity";
  double negative_slope = 0;
  bool reverse = false;
  bool time_major = false;
  std::vector<Buffer> operands;
  std::vector<Buffer> results;
};

// Throws std::invalid_argument, naming what is wrong.
Groups check_call(Pass pass, const Call& call);

}  // namespace jaxrnn

// An array that owns exactly its own bytes, so that a sanitizer sees a step past either end.

#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/types.h"

namespace jaxrnn {

// Copies share their elements.
struct Tensor {
  // Zeros, which take no memory until they are written.
  Tensor(DType dtype, std::vector<Index> shape);

  Index size() const;
  Index bytes() const { return size() * size_of(dtype); }

  double get(Index i) const;
  void set(Index i, double value) const;  // The half types round towards zero.

  // Fills it with ones, which is NaN in every floating-point type.
  const Tensor& poison() const;

  DType dtype;
  std::vector<Index> shape;
  std::shared_ptr<char> data;
};

using Tensors = std::map<std::string, Tensor>;

}  // namespace jaxrnn

#include <algorithm>
#include <stdexcept>
#include <string>

#include "program/program.h"

namespace jaxrnn {
namespace {

// Checks one instruction.
class Checker {
 public:
  Checker(const Loop& loop, Section section, const Instruction& instruction)
      : loop_(loop), section_(section), it_(instruction) {}

  void check(const Operation<float>* operations) const {
    require((it_.kind == Kind::kOuter) == (section_ == kSums), "is in the wrong section");
    switch (it_.kind) {
      case Kind::kFill:
        return fits(it_.target, 1, it_.width);
      case Kind::kLoad:
        return check_transfer(array(loop_.operands), it_.target);
      case Kind::kStore:
        return check_transfer(result(), it_.sources[0]);
      case Kind::kProduct:
      case Kind::kProductTransposed:
        return check_product();
      case Kind::kOuter:
        return check_outer();
      case Kind::kPointwise:
        return check_pointwise(operations[it_.operation]);
    }
  }

 private:
  void require(bool holds, const char* otherwise) const {
    if (holds) return;
    const Index number = &it_ - loop_.program.sections[section_].data();
    throw std::invalid_argument("instruction " + std::to_string(number) + " of section " +
                                std::to_string(section_) + " " + otherwise);
  }

  void fits(const Operand& operand, Index count, Index width) const {
    require(bool(operand), "lacks an operand");
    const Index room = round_up(width, kCacheLine / size_of(loop_.program.lane));
    const Index last = operand.offset + (count - 1) * operand.stride;
    require(
        last >= 0 && std::max(operand.offset, last) + room <= loop_.program.sizes[operand.space],
        "reaches outside its space");
  }

  const Tensor& array(const std::vector<Tensor>& arrays) const {
    require(it_.array >= 0 && it_.array < std::ssize(arrays), "names an array that is not there");
    const Tensor& tensor = arrays[it_.array];
    require(tensor.groups == loop_.groups || tensor.groups == 1, "has the wrong number of groups");
    return tensor;
  }

  const Tensor& result() const {
    const Tensor& tensor = array(loop_.results);
    require(tensor.groups == loop_.groups, "has the wrong number of groups");
    return tensor;
  }

  bool holds_floats(const Tensor& tensor) const {
    const DType type = tensor.data.dtype, lane = loop_.program.lane;
    return type == lane || (lane == DType::kF32 && (type == DType::kBF16 || type == DType::kF16));
  }

  void check_transfer(const Tensor& tensor, const Operand& operand) const {
    require(holds_floats(tensor) || tensor.data.dtype == DType::kU8,
            "has an array of another type");
    require(tensor.steps == (section_ == kStep ? loop_.steps : 1), "has the wrong number of steps");
    require(tensor.rows == loop_.rows || tensor.rows == 1, "has the wrong number of rows");
    require(it_.position >= 0 && it_.position <= tensor.elements - it_.width,
            "reaches outside its array");
    fits(operand, 1, it_.width);
  }

  void check_matrix(const Tensor& tensor, Index rows, Index columns) const {
    require(holds_floats(tensor), "has a matrix of another type");
    require(it_.position >= 0 && it_.position < tensor.steps, "names a head that is not there");
    require(tensor.rows == rows && tensor.elements == columns, "has a matrix of another shape");
  }

  void check_product() const {
    require(section_ == kStep, "is in the wrong section");
    if (it_.kind == Kind::kProduct) {
      check_matrix(array(loop_.operands), it_.count, it_.width);
    } else {
      check_matrix(array(loop_.operands), it_.width, it_.count);
    }
    const auto &operand = it_.sources[0], &addend = it_.sources[1];
    require(operand.space != kTile && addend.space != kTile && it_.target.space != kTile &&
                it_.target.space != kShared,
            "is a product on rows that do not last");
    fits(operand, 1, it_.count);
    fits(it_.target, 1, it_.width);
    if (addend) fits(addend, 1, it_.width);
  }

  void check_outer() const {
    check_matrix(result(), it_.count, it_.width);
    require(it_.sources[0].space == kHistory && it_.sources[1].space == kHistory,
            "sums values that are not kept");
    fits(it_.sources[0], 1, it_.count);
    fits(it_.sources[1], 1, it_.width);
  }

  void check_pointwise(const Operation<float>& operation) const {
    require(it_.count * it_.width <= kMaxSpaceSize, "is too long");
    const bool reduces = operation.form == Form::kReduce;
    fits(it_.target, it_.count, reduces ? 1 : it_.width);
    for (const Operand& source : std::span(it_.sources, operation.sources)) {
      fits(source, it_.count, source.step == 1 || reduces ? it_.width : 1);
    }
  }

  const Loop& loop_;
  const Section section_;
  const Instruction& it_;
};

}  // namespace

void check_program(const Loop& loop, const Operation<float>* operations) {
  if (loop.groups < 1 || loop.steps < 1 || loop.rows < 1) {
    throw std::invalid_argument("a program needs at least one group, step and row");
  }
  for (Section section : {kEnter, kStep, kLeave, kSums}) {
    for (const Instruction& instruction : loop.program.sections[section]) {
      Checker(loop, section, instruction).check(operations);
    }
  }
}

}  // namespace jaxrnn

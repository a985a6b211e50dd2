#include "core/call.h"

#include <algorithm>
#include <initializer_list>
#include <stdexcept>
#include <string>

#include "cells/all.h"

namespace jaxrnn {
namespace {

using enum Array;

[[noreturn]] void refuse(std::initializer_list<std::string_view> words) {
  std::string message;
  for (std::string_view word : words) message += word;
  throw std::invalid_argument(message);
}

std::string show(std::span<const Index> shape) {
  std::string text;
  for (Index size : shape) text.append(text.empty() ? "" : ", ").append(std::to_string(size));
  return "(" + text + ")";
}

std::string_view show(std::optional<DType> dtype) {
  constexpr std::string_view kNames[] = {"float32", "float64", "bfloat16", "float16", "uint8"};
  return dtype ? kNames[static_cast<int>(*dtype)] : "another type";
}

// What the call names `array`; empty if this cell has no such array.
std::string_view name_of(Array array, const CellSpec& cell) {
  const bool recurrent = cell.stages > 0;
  switch (array) {
    case kX:
      return "x";
    case kY:
      return "y";
    case kControl:
      return recurrent ? "control" : "";
    case kTape:
      return "tape";
    case kH:
      return recurrent ? "h" : "";
    case kC:
      return cell.states > 1 ? "c" : "";
    case kKernel:
      return "kernel";
    case kRecurrent:
      return recurrent ? "recurrent_kernel" : "";
    case kBias:
      return "bias";
    case kVectors:
      return cell.vectors.name;
    case kProjection:
      return cell.projects() ? "projection" : "";
  }
  return "";
}

bool is_weight(Array array) { return array >= kKernel; }

struct Shape {
  Index sizes[4];
  std::size_t rank;

  std::span<const Index> span() const { return {sizes, rank}; }
};

Shape shape_of(Array array, const Problem& p, Index groups) {
  const Index outer = p.time_major ? p.steps : p.rows, inner = p.time_major ? p.rows : p.steps;
  switch (array) {
    case kX:
      return {{groups, outer, inner, p.input_size}, 4};
    case kY:
      return {{groups, outer, inner, p.output_size}, 4};
    case kControl:
      return {{groups, p.steps, p.rows, 1}, 4};
    case kTape:
      return {{groups, p.steps, p.rows, p.record_size()}, 4};
    case kH:
      return {{groups, p.rows, p.output_size}, 3};
    case kC:
      return {{groups, p.rows, p.hidden_size}, 3};
    case kKernel:
      return {{groups, p.input_size, p.gate_columns()}, 3};
    case kRecurrent:
      return {{groups, p.output_size, p.gate_columns()}, 3};
    case kBias:
      return {{groups, p.gate_columns()}, 2};
    case kProjection:
      return {{groups, p.hidden_size, p.output_size}, 3};
    case kVectors:
      break;
  }
  const int count = p.cell->vectors.count;
  return count == 1 ? Shape{{groups, p.hidden_size}, 2} : Shape{{groups, count, p.hidden_size}, 3};
}

DType dtype_of(Array array, const Problem& p) {
  if (array == kControl) return DType::kU8;
  if (array == kX || array == kY || is_weight(array)) return p.dtype;
  return p.dtype == DType::kF64 ? DType::kF64 : DType::kF32;
}

using ArraySet = unsigned;

constexpr ArraySet set_of(std::initializer_list<Array> arrays) {
  ArraySet set = 0;
  for (Array array : arrays) set |= 1u << static_cast<int>(array);
  return set;
}

// The arrays on one side of a pass. Those that the cell lacks do not count.
struct Side {
  std::string_view kind;
  ArraySet required;
  ArraySet optional;
};

constexpr ArraySet kMatrices = set_of({kKernel, kRecurrent, kProjection});

// Indexed by Pass.
constexpr Side kOperands[] = {
    {"operand", set_of({kX}) | kMatrices, set_of({kControl, kH, kC, kBias, kVectors})},
    {"operand", set_of({kY, kTape}) | kMatrices, set_of({kControl, kH, kC, kVectors})},
    {"operand", set_of({kX, kTape}), set_of({kControl})},
};
constexpr Side kResults[] = {
    {"result", set_of({kY}), set_of({kH, kC, kTape})},
    {"result", set_of({kTape}), set_of({kX, kH, kC})},
    {"result", 0, kMatrices | set_of({kBias, kVectors})},
};

void read_cell(const Call& call, Problem& problem) {
  const auto* cell = std::ranges::find_if(kCellSpecs, [&](auto& c) { return call.cell == c.name; });
  if (cell == std::end(kCellSpecs)) refuse({"unknown cell '", call.cell, "'"});
  problem.cell = cell;
  problem.cell_index = static_cast<int>(cell - kCellSpecs);

  constexpr std::string_view kActivations[] = {"identity", "tanh", "sigmoid", "relu"};
  const auto* activation = std::ranges::find(kActivations, call.activation);
  if (activation == std::end(kActivations)) refuse({"unknown activation '", call.activation, "'"});
  problem.activation = {static_cast<Activation::Kind>(activation - kActivations),
                        call.negative_slope};

  // The bound keeps every product of two sizes and a small count inside 64 bits.
  const Index sizes[] = {call.input_size, call.hidden_size, call.output_size};
  if (std::ranges::min(sizes) < 1 || std::ranges::max(sizes) > Index{1} << 28) {
    refuse({"input, hidden and output sizes must be from 1 to 2^28, got ", show(sizes)});
  }
  if (!cell->projects() && call.output_size != call.hidden_size) {
    refuse({"without a projection the output size must be the hidden size, got ", show(sizes)});
  }
  problem.input_size = call.input_size;
  problem.hidden_size = call.hidden_size;
  problem.output_size = call.output_size;
}

// Takes the storage type and the numbers of groups, rows and steps from x, or in BWD from dy.
void read_sequence(Pass pass, const Call& call, Groups& groups) {
  const std::string_view name = pass == Pass::kBackward ? "y" : "x";
  const auto lead = std::ranges::find(call.operands, name, &Buffer::name);
  if (lead == call.operands.end()) refuse({"operand ", name, " is missing"});
  if (lead->shape.size() != 4) refuse({name, " must have 4 axes, got ", show(lead->shape)});
  if (!lead->dtype || lead->dtype == DType::kU8) {
    refuse({name, " must be float32, float64, bfloat16 or float16, got ", show(lead->dtype)});
  }
  Problem& problem = groups.first;
  problem.dtype = *lead->dtype;
  problem.reverse = call.reverse;
  problem.time_major = call.time_major;
  groups.count = lead->shape[0];
  problem.steps = lead->shape[call.time_major ? 1 : 2];
  problem.rows = lead->shape[call.time_major ? 2 : 1];
  if (problem.cell->stages == 0 && !call.time_major) refuse({"a dense layer must be time-major"});
}

void read_side(const Side& side, const std::vector<Buffer>& buffers, const Groups& groups,
               bool may_share, ByArray<Data>& arrays, ByArray<Index>& strides) {
  const Problem& problem = groups.first;
  std::size_t used = 0;
  for (int i = 0; i < kArrayCount; ++i) {
    const Array array = static_cast<Array>(i);
    const std::string_view name = name_of(array, *problem.cell);
    if (name.empty() || !((side.required | side.optional) & set_of({array}))) continue;
    const auto buffer = std::ranges::find(buffers, name, &Buffer::name);
    if (buffer == buffers.end()) {
      if (side.required & set_of({array})) refuse({side.kind, " ", name, " is missing"});
      continue;
    }
    ++used;

    const bool shared =
        may_share && is_weight(array) && !buffer->shape.empty() && buffer->shape[0] == 1;
    const Shape shape = shape_of(array, problem, shared ? 1 : groups.count);
    const DType dtype = dtype_of(array, problem);
    if (!std::ranges::equal(buffer->shape, shape.span()) || buffer->dtype != dtype) {
      refuse({side.kind, " ", name, " must be ", show(dtype), " of shape ", show(shape.span()),
              ", got ", show(buffer->dtype), " of shape ", show(buffer->shape)});
    }
    // An empty buffer may have a null address, and null means absent.
    alignas(kCacheLine) static char nothing;
    const bool empty = std::ranges::count(buffer->shape, 0) > 0;
    arrays[array] = {empty ? &nothing : buffer->address, dtype};
    strides[array] = shared || empty ? 0 : 1;
    for (Index size : shape.span().subspan(1)) strides[array] *= size;
  }
  if (used != buffers.size()) {
    std::string names;
    for (const Buffer& buffer : buffers) names.append(" ").append(buffer.name);
    refuse({"a repeated or unexpected ", side.kind, " for cell '", problem.cell->name,
            "' is among:", names});
  }
}

}  // namespace

Groups check_call(Pass pass, const Call& call) {
  Groups groups;
  read_cell(call, groups.first);
  read_sequence(pass, call, groups);
  const int index = static_cast<int>(pass);
  read_side(kOperands[index], call.operands, groups, true, groups.first.in, groups.in_strides);
  read_side(kResults[index], call.results, groups, false, groups.first.out, groups.out_strides);
  return groups;
}

}  // namespace jaxrnn

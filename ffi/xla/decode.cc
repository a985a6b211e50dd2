#include "xla/decode.h"

#include <algorithm>

namespace jaxrnn {
namespace {

template <class Value>
Value value_of(ffi::ErrorOr<Value> decoded, std::string_view name) {
  if (decoded.has_value()) return *decoded;
  throw std::invalid_argument("cannot read " + std::string(name) + ": " +
                              decoded.error().message());
}

std::optional<DType> dtype_of(ffi::DataType type) {
  if (type == ffi::F32) return DType::kF32;
  if (type == ffi::F64) return DType::kF64;
  if (type == ffi::BF16) return DType::kBF16;
  if (type == ffi::F16) return DType::kF16;
  if (type == ffi::U8) return DType::kU8;
  if (type == ffi::S8) return DType::kS8;
  if (type == ffi::S32) return DType::kS32;
  return std::nullopt;
}

template <class BufferAt>
std::vector<Buffer> name_buffers(std::string_view names, std::size_t count, BufferAt buffer_at) {
  if (count != static_cast<std::size_t>(std::ranges::count(names, ',')) + 1) {
    throw std::invalid_argument(std::to_string(count) + " buffers do not match the names '" +
                                std::string(names) + "'");
  }
  std::vector<Buffer> buffers(count);
  for (std::size_t i = 0; i < count; ++i) {
    const std::string_view name = names.substr(0, names.find(','));
    names.remove_prefix(std::min(name.size() + 1, names.size()));
    const ffi::AnyBuffer buffer = buffer_at(i);
    const auto shape = buffer.dimensions();
    buffers[i] = {name,
                  buffer.untyped_data(),
                  dtype_of(buffer.element_type()),
                  {shape.begin(), shape.size()}};
  }
  return buffers;
}

}  // namespace

Call decode_call(ffi::RemainingArgs operands, ffi::RemainingRets results,
                 ffi::Dictionary attributes) {
  const auto text = [&](auto name) {
    return value_of(attributes.get<std::string_view>(name), name);
  };
  const auto size = [&](auto name) { return value_of(attributes.get<Index>(name), name); };
  const auto flag = [&](auto name) { return value_of(attributes.get<bool>(name), name); };
  const auto operand = [&](auto i) {
    return value_of(operands.get<ffi::AnyBuffer>(i), "an operand");
  };
  const auto result = [&](auto i) { return *value_of(results.get<ffi::AnyBuffer>(i), "a result"); };
  return {
      .cell = text("cell"),
      .input_size = size("input_size"),
      .hidden_size = size("hidden_size"),
      .output_size = size("output_size"),
      .activation = text("activation"),
      .negative_slope = value_of(attributes.get<double>("negative_slope"), "negative_slope"),
      .reverse = flag("reverse"),
      .time_major = flag("time_major"),
      .operands = name_buffers(text("operands"), operands.size(), operand),
      .results = name_buffers(text("results"), results.size(), result),
  };
}

}  // namespace jaxrnn

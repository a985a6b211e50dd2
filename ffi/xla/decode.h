// From XLA's call frame to a Call, and from exceptions back to XLA's errors.

#pragma once

#include <new>
#include <stdexcept>
#include <string>
#include <string_view>

#include "core/call.h"
#include "xla/ffi/api/ffi.h"

namespace jaxrnn {

namespace ffi = xla::ffi;

// The attributes "operands" and "results" name the buffers, separated by commas.
Call decode_call(ffi::RemainingArgs operands, ffi::RemainingRets results,
                 ffi::Dictionary attributes);

// An exception that left a handler would bring the process down.
template <class Body>
ffi::Error report_errors(const Body& body) {
  try {
    body();
    return ffi::Error::Success();
  } catch (const std::invalid_argument& error) {
    return ffi::Error::InvalidArgument(std::string("jaxrnn: ") + error.what());
  } catch (const std::bad_alloc&) {
    return {ffi::ErrorCode::kResourceExhausted, "jaxrnn: out of memory for a pass's scratch"};
  } catch (const std::exception& error) {
    return ffi::Error::Internal(std::string("jaxrnn: ") + error.what());
  }
}

}  // namespace jaxrnn

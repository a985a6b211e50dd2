// The passes on a real GPU. Both functions throw if CUDA or cuBLAS reports an error.

#pragma once

#include <cuda_runtime_api.h>

#include "passes/call.h"

namespace jaxrnn::cuda {

// Sets up cuBLAS on the current GPU, once. That allocates, so it cannot wait until a stream is
// being captured.
void prepare_gpu();

// Checks the call, whose last result is its scratch, and enqueues the pass. It does not wait.
void run_on_gpu(Pass pass, Call call, cudaStream_t stream);

}  // namespace jaxrnn::cuda

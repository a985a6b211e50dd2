#include <cublas_v2.h>

#include <map>
#include <mutex>

#include "cuda/gpu.h"
#include "cuda/passes.h"

namespace jaxrnn::cuda {
namespace {

void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string(what) + " failed: " + cudaGetErrorString(status));
}

void check(cublasStatus_t status, const char* what) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw std::runtime_error(std::string(what) + " failed: " + cublasGetStatusString(status));
}

// A handle holds a stream and a workspace, so it serves one call at a time. It is never destroyed:
// at exit CUDA may already be gone.
struct Blas {
  std::mutex in_use;
  cublasHandle_t handle = nullptr;
};

Blas& blas_of_current_gpu() {
  static std::mutex mutex;
  static std::map<int, Blas> by_gpu;
  int gpu = 0;
  check(cudaGetDevice(&gpu), "cudaGetDevice");
  const std::lock_guard lock(mutex);
  Blas& blas = by_gpu[gpu];
  if (!blas.handle) {
    cublasHandle_t handle = nullptr;
    check(cublasCreate(&handle), "cublasCreate");
    blas.handle = handle;
  }
  return blas;
}

struct BlasTypes {
  cudaDataType factors, sums;
  cublasComputeType_t compute;
  const void *one, *zero;
};

template <class Sum>
BlasTypes blas_types(cudaDataType factors, cudaDataType sums, cublasComputeType_t compute) {
  static constexpr Sum kOne = 1, kZero = 0;
  return {factors, sums, compute, &kOne, &kZero};
}

// CUBLAS_COMPUTE_32F is true float32: it does not round the factors to TF32.
BlasTypes blas_types(DType dtype) {
  if (dtype == DType::kS8) return blas_types<int>(CUDA_R_8I, CUDA_R_32I, CUBLAS_COMPUTE_32I);
  if (dtype == DType::kF64) return blas_types<double>(CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F);
  return blas_types<float>(CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F);
}

constexpr int kThreadsPerBlock = 128;
constexpr Index kMostBlocks = 1 << 20;

template <class Body>
__global__ void __launch_bounds__(kThreadsPerBlock)
    for_each_point(Grid grid, const __grid_constant__ Body body) {
  const Index stride = Index{gridDim.x} * kThreadsPerBlock;
  for (Index i = Index{blockIdx.x} * kThreadsPerBlock + threadIdx.x; i < grid.size(); i += stride) {
    body(grid.point(i));
  }
}

class Gpu {
 public:
  Gpu(Arena arena, cudaStream_t stream)
      : arena_(arena), stream_(stream), blas_(blas_of_current_gpu()), lock_(blas_.in_use) {
    check(cublasSetStream(blas_.handle, stream), "cublasSetStream");
  }

  void* take(Index bytes) { return arena_.take(bytes); }

  template <class Body>
  void launch(Grid grid, Body body) {
    const dim3 blocks(smaller(ceil_div(grid.size(), kThreadsPerBlock), kMostBlocks));
    void* arguments[] = {&grid, &body};
    check(cudaLaunchKernel(for_each_point<Body>, blocks, kThreadsPerBlock, arguments, 0, stream_),
          "cudaLaunchKernel");
  }

  void gemm(const Gemm& gemm) {
    const std::span<char> workspace = arena_.workspace();
    check(cublasSetWorkspace(blas_.handle, workspace.data(), workspace.size()),
          "cublasSetWorkspace");
    const auto& [groups, m, n, k, a, b, c, transpose_a, transpose_b] = gemm;
    const BlasTypes types = blas_types(a.data.dtype);
    const auto operation = [](bool transpose) { return transpose ? CUBLAS_OP_T : CUBLAS_OP_N; };
    // clang-format off
    check(cublasGemmStridedBatchedEx_64(
              blas_.handle, operation(transpose_a), operation(transpose_b), m, n, k, types.one,
              a.data.address, types.factors, a.stride, a.group_stride,
              b.data.address, types.factors, b.stride, b.group_stride, types.zero,
              c.data.address, types.sums, c.stride, c.group_stride,
              groups, types.compute, CUBLAS_GEMM_DEFAULT),
          "cublasGemmStridedBatchedEx");
    // clang-format on
  }

 private:
  Arena arena_;
  const cudaStream_t stream_;
  Blas& blas_;
  const std::lock_guard<std::mutex> lock_;
};

}  // namespace

void prepare_gpu() { blas_of_current_gpu(); }

void run_on_gpu(Pass pass, Call call, cudaStream_t stream) {
  const Arena arena(call);
  const Groups groups = check_call(pass, call);
  Gpu gpu(arena, stream);
  run_pass(pass, groups, gpu);
}

}  // namespace jaxrnn::cuda

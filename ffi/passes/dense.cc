// FWD and BWD of the dense layer. Its dx and its UPD are those of the recurrent layers.

#include "passes/matmul.h"
#include "passes/passes.h"
#include "passes/plan.h"

namespace jaxrnn {
namespace {

// Runs an epilogue on part of y and the tape. `sums` is that part of xW + b, or null in BWD.
template <class T>
void run_epilogue(Epilogue<T> epilogue, const Problem& problem, Data y,
                  const ResultBlock<T>& sums) {
  const Index size = problem.hidden_size;
  const CellContext<T> context = {.hidden_size = size,
                                  .output_size = size,
                                  .activation = problem.activation,
                                  .y_dtype = problem.dtype};
  for (Index i = 0; i < sums.rows.count; ++i) {
    const Index offset = (sums.rows.first + i) * size;
    const Visit<T> visit = {.record = (problem.out[Array::kTape] + offset).template as<T>(),
                            .y = (y + offset).address};
    epilogue(context, {.visits = &visit,
                       .rows = 1,
                       .units = sums.columns,
                       .inputs = sums.values + i * sums.stride});
  }
}

}  // namespace

template <class T>
void dense_forward(const Problem& problem, const Resources& resources) {
  const Matmul<T> matmul = {.rows = problem.steps * problem.rows,
                            .columns = problem.hidden_size,
                            .depth = problem.input_size,
                            .a = {{problem.in[Array::kX], problem.input_size}},
                            .b = {{problem.in[Array::kKernel], problem.hidden_size}},
                            .bias = problem.in[Array::kBias]};
  const Epilogue<T> epilogue = resources.settings.kernels<T>().cells[problem.cell_index].forward[0];
  Team team(resources.pool, threads_for<T>(matmul.cost(), resources));
  matmul.run(resources.settings, team, [&](const ResultBlock<T>& sums) {
    run_epilogue(epilogue, problem, problem.out[Array::kY], sums);
  });
}

template <class T>
void dense_backward(const Problem& problem, const Resources& resources) {
  const Range rows = {0, problem.steps * problem.rows}, columns = {0, problem.hidden_size};
  const Epilogue<T> epilogue =
      resources.settings.kernels<T>().cells[problem.cell_index].backward[0];
  // Bound by memory, an element takes about as long as this many multiply-adds.
  constexpr double kElementCost = 16;
  Team team(resources.pool, threads_for<T>(kElementCost * rows.count * columns.count, resources));
  team.for_each(team.size(), [&](Index part, int) {
    run_epilogue<T>(epilogue, problem, problem.in[Array::kY],
                    {rows.part(part, team.size()), columns, nullptr, 0});
  });
}

template void dense_forward<float>(const Problem&, const Resources&);
template void dense_forward<double>(const Problem&, const Resources&);
template void dense_backward<float>(const Problem&, const Resources&);
template void dense_backward<double>(const Problem&, const Resources&);

}  // namespace jaxrnn

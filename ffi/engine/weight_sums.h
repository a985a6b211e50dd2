// The weights' gradients of a program: its outer products, summed over steps and rows.
//
// They are summed while the loop runs, a hundred rows or so at a time, when their operands are
// still in cache. One product after the loop would need those operands for all the steps.

#pragma once

#include "engine/outer_sum.h"
#include "program/program.h"
#include "runtime/scratch.h"

namespace jaxrnn {

template <class T>
class WeightSums {
 public:
  WeightSums(const Loop& loop, Index segments, const Settings& settings, Scratch& scratch)
      : loop_(loop), settings_(settings), segments_(segments) {
    for (const Instruction& outer : loop.program.sections[kSums]) {
      const auto shares_gradient = [&](const Stack& stack) {
        const Instruction& first = *stack.outers[0];
        return first.sources[1].offset == outer.sources[1].offset && first.width == outer.width;
      };
      auto stack = std::ranges::find_if(stacks_, shares_gradient);
      if (stack == stacks_.end()) stack = stacks_.insert(stack, {padded_stride<T>(outer.width)});
      stack->outers.push_back(&outer);
      size_ += outer.count * stack->stride;
    }
    if (size_ > 0) data_ = scratch.take<T>(segments * size_);
  }

  void clear(Index segment) const { std::fill_n(data_ + segment * size_, size_, T{0}); }

  // Adds the first `rows` rows of a history.
  void add(Index segment, const T* history, Index stride, Index rows, Team& team) const {
    const auto kept = [&](const Operand& operand) {
      return Matrix{Data::of(history + operand.offset), stride};
    };
    T* sums = data_ + segment * size_;
    for (const Stack& stack : stacks_) {
      const Instruction& first = *stack.outers[0];
      OuterSum sum = {rows, first.width, kept(first.sources[1]), {}, true};
      for (const Instruction* outer : stack.outers) {
        sum.parts.push_back(
            {kept(outer->sources[0]), outer->count, {Data::of(sums), stack.stride}});
        sums += outer->count * stack.stride;
      }
      compute<T>(sum, settings_, team);
    }
  }

  // Adds up the segments, in order, and writes the results.
  void finish(Index group, Team& team) const {
    if (size_ == 0) return;
    team.for_each(team.size(), [&](Index share) {
      T* sums = data_;
      for (const Stack& stack : stacks_) {
        for (const Instruction* outer : stack.outers) {
          const Range rows = Range{0, outer->count}.part(share, team.size());
          const Matrix result = loop_.results[outer->array].at(group, outer->position);
          for (Index row = rows.first; row < rows.end(); ++row) {
            finish_row(sums + row * stack.stride, outer->width, result.from(row, 0));
          }
          sums += outer->count * stack.stride;
        }
      }
    });
  }

 private:
  // Outer products with the same second operand, so that it is packed only once.
  struct Stack {
    Index stride;
    std::vector<const Instruction*> outers = {};
  };

  void finish_row(T* total, Index columns, Matrix result) const {
    const Kernels<T>& kernels = settings_.kernels<T>();
    kernels.add_rows({}, total, segments_, size_, columns, total);
    kernels.store(total, 0, 1, columns, result);
  }

  const Loop& loop_;
  const Settings& settings_;
  const Index segments_;
  std::vector<Stack> stacks_;
  Index size_ = 0;  // of one segment's sums
  T* data_ = nullptr;
};

}  // namespace jaxrnn

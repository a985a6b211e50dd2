// Reverse-mode differentiation of scalars.

#pragma once

#include <cmath>
#include <vector>

namespace jaxrnn {

// A value, and the node that records how it was computed. Node 0 stands for all constants.
struct Number {
  double value = 0;
  int node = 0;

  struct Node {
    int left, right;
    double left_slope, right_slope, gradient;
  };
  static inline std::vector<Node> nodes;

  static void forget_all() { nodes.assign(1, {}); }

  static Number from(double value, Number left, double left_slope, Number right, double slope) {
    nodes.push_back({left.node, right.node, left_slope, slope, 0});
    return {value, static_cast<int>(nodes.size()) - 1};
  }
  static Number variable(double value) { return from(value, {}, 0, {}, 0); }

  // The result of a function, from its value and slope at this number.
  Number then(double result, double slope) const { return from(result, *this, slope, {}, 0); }

  double& gradient() const { return nodes[node].gradient; }

  // Hands the gradients that have been set on results back to the variables.
  static void propagate() {
    Node* const all = nodes.data();
    for (Node* node = &nodes.back(); node != all; --node) {
      all[node->left].gradient += node->left_slope * node->gradient;
      all[node->right].gradient += node->right_slope * node->gradient;
    }
  }

  friend Number operator+(Number a, Number b) { return from(a.value + b.value, a, 1, b, 1); }
  friend Number operator-(Number a, Number b) { return from(a.value - b.value, a, 1, b, -1); }
  friend Number operator*(Number a, Number b) {
    return from(a.value * b.value, a, b.value, b, a.value);
  }
  friend Number logistic(Number x) {
    const double y = 1 / (1 + std::exp(-x.value));
    return x.then(y, y * (1 - y));
  }
  friend Number tanh(Number x) {
    const double y = std::tanh(x.value);
    return x.then(y, 1 - y * y);
  }
};

}  // namespace jaxrnn

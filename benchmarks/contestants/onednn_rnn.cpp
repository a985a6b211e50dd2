// Times oneDNN's RNN primitives for onednn.py.
//
//   onednn_rnn {lstm|gru|classic_gru} {inference|training|serving} N C K T
//
// Standard input starts with raw float32 arrays: x [T, N, C], dy [T, N, K], kernel [C, G, K],
// recurrent kernel [K, G, K] and bias ([G, K]; "gru" has one more row). Commands follow:
//
//   time SECONDS   repeats the case for that long, and prints a line with each duration
//   results        writes y and, in training, the gradients of x and the weights, as raw arrays
//
// Serving passes each call's final state to the next, and its results are those of a second call.
//
// oneDNN chooses its weights' layouts. Inference reorders them once. Training does so on every
// step, because an optimiser would have changed them, but leaves the gradients as oneDNN made them.

#include <chrono>
#include <cstring>
#include <dnnl.hpp>
#include <iostream>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace {

using dnnl::memory;
using Tag = memory::format_tag;
using Arguments = std::unordered_map<int, memory>;

constexpr auto kFloat = memory::data_type::f32;
constexpr auto kDirection = dnnl::rnn_direction::unidirectional_left2right;

// The tensors that the primitives read, and the names of their gradients.
struct Input {
  int value, gradient;
};
constexpr Input kX{DNNL_ARG_SRC_LAYER, DNNL_ARG_DIFF_SRC_LAYER};
constexpr Input kKernel{DNNL_ARG_WEIGHTS_LAYER, DNNL_ARG_DIFF_WEIGHTS_LAYER};
constexpr Input kRecurrent{DNNL_ARG_WEIGHTS_ITER, DNNL_ARG_DIFF_WEIGHTS_ITER};
constexpr Input kBias{DNNL_ARG_BIAS, DNNL_ARG_DIFF_BIAS};

struct Problem {
  std::string cell;
  bool training, serving;
  memory::dim batch, inputs, hidden, steps;
};

void Clear(const memory& array) {
  std::memset(array.get_data_handle(), 0, array.get_desc().get_size());
}

class Benchmark {
 public:
  explicit Benchmark(const Problem& problem)
      : training_(problem.training), serving_(problem.serving) {
    ReadInputs(problem);
    if (problem.cell == "lstm") {
      PlanLstm();
    } else if (problem.cell == "gru") {
      PlanGru<dnnl::lbr_gru_forward, dnnl::lbr_gru_backward>();
    } else {
      PlanGru<dnnl::gru_forward, dnnl::gru_backward>();
    }
  }

  void Run() {
    // The backward primitive adds to the weights' gradients.
    for (const memory& sum : sums_) Clear(sum);
    for (const Step& step : steps_) step.primitive.execute(stream_, step.arguments);
    stream_.wait();
    if (!serving_) return;
    Arguments& arguments = steps_.back().arguments;
    std::swap(arguments.at(DNNL_ARG_SRC_ITER), arguments.at(DNNL_ARG_DST_ITER));
    std::swap(arguments.at(DNNL_ARG_SRC_ITER_C), arguments.at(DNNL_ARG_DST_ITER_C));
  }

  void WriteResults() {
    if (serving_) {
      for (int name : {DNNL_ARG_SRC_ITER, DNNL_ARG_SRC_ITER_C})
        Clear(steps_.back().arguments.at(name));
      Run();
    }
    Run();
    Write(plain_.at(DNNL_ARG_DST_LAYER), Plain(DNNL_ARG_DST_LAYER));
    if (!training_) return;
    for (Input input : {kX, kKernel, kRecurrent, kBias}) {
      Write(steps_.back().arguments.at(input.gradient), Plain(input.value));
    }
  }

 private:
  struct Step {
    dnnl::primitive primitive;
    Arguments arguments;
  };

  void ReadInputs(const Problem& p) {
    const memory::dim gates = p.cell == "lstm" ? 4 : 3;
    const memory::dim bias_rows = p.cell == "gru" ? gates + 1 : gates;
    Read(kX.value, {p.steps, p.batch, p.inputs}, Tag::tnc);
    Read(DNNL_ARG_DIFF_DST_LAYER, {p.steps, p.batch, p.hidden}, Tag::tnc);
    Read(kKernel.value, {1, 1, p.inputs, gates, p.hidden}, Tag::ldigo);
    Read(kRecurrent.value, {1, 1, p.hidden, gates, p.hidden}, Tag::ldigo);
    Read(kBias.value, {1, 1, bias_rows, p.hidden}, Tag::ldgo);
    plain_[DNNL_ARG_DST_LAYER] = memory(Plain(DNNL_ARG_DIFF_DST_LAYER), engine_);
    // Left out, the initial state should count as zero, but then the LSTM of oneDNN 3.13 gets the
    // recurrent kernel's gradient wrong.
    const memory zeros({{1, 1, p.batch, p.hidden}, kFloat, Tag::ldnc}, engine_);
    Clear(zeros);
    plain_[DNNL_ARG_SRC_ITER] = plain_[DNNL_ARG_SRC_ITER_C] = zeros;
    if (serving_) {
      for (int name : {DNNL_ARG_SRC_ITER_C, DNNL_ARG_DST_ITER, DNNL_ARG_DST_ITER_C}) {
        Clear(plain_[name] = memory(zeros.get_desc(), engine_));
      }
    }
    for (int gradient : {DNNL_ARG_DIFF_SRC_ITER, DNNL_ARG_DIFF_SRC_ITER_C}) {
      plain_[gradient] = memory(zeros.get_desc(), engine_);
    }
  }

  void Read(int name, const memory::dims& dims, Tag tag) {
    const memory& array = plain_[name] = memory({dims, kFloat, tag}, engine_);
    std::cin.read(static_cast<char*>(array.get_data_handle()), array.get_desc().get_size());
  }

  void Write(memory array, const memory::desc& layout) {
    memory plain(layout, engine_);
    dnnl::reorder(array, plain).execute(stream_, array, plain);
    stream_.wait();
    std::cout.write(static_cast<const char*>(plain.get_data_handle()), layout.get_size());
  }

  memory::desc Plain(int name) const { return plain_.at(name).get_desc(); }

  // The layouts to ask for. `none` stands for what is not wanted: the final state's gradient, say.
  struct Layouts {
    memory::desc x, state, kernel, recurrent, bias, y, none;
  };

  Layouts Request() const {
    auto any = [&](Input input) {
      return memory::desc(Plain(input.value).get_dims(), kFloat, Tag::any);
    };
    return {Plain(kX.value),
            Plain(DNNL_ARG_SRC_ITER),
            any(kKernel),
            any(kRecurrent),
            Plain(kBias.value),
            Plain(DNNL_ARG_DST_LAYER),
            {}};
  }

  memory::desc FinalState() const { return serving_ ? Plain(DNNL_ARG_SRC_ITER) : memory::desc(); }

  dnnl::prop_kind ForwardKind() const {
    return training_ ? dnnl::prop_kind::forward_training : dnnl::prop_kind::forward_inference;
  }

  void PlanLstm() {
    const auto [x, state, kernel, recurrent, bias, y, none] = Request();
    const dnnl::lstm_forward::primitive_desc forward(engine_, ForwardKind(), kDirection, x, state,
                                                     state, kernel, recurrent, bias, y,
                                                     FinalState(), FinalState());
    AddForward(forward);
    if (!training_) return;
    AddBackward(dnnl::lstm_backward::primitive_desc(
        engine_, dnnl::prop_kind::backward, kDirection, x, state, state, kernel, recurrent, bias, y,
        none, none,                                               // The values,
        x, state, state, kernel, recurrent, bias, y, none, none,  // and their gradients.
        forward));
  }

  template <typename Forward, typename Backward>
  void PlanGru() {
    const auto [x, state, kernel, recurrent, bias, y, none] = Request();
    const typename Forward::primitive_desc forward(engine_, ForwardKind(), kDirection, x, state,
                                                   kernel, recurrent, bias, y, FinalState());
    AddForward(forward);
    if (!training_) return;
    AddBackward(typename Backward::primitive_desc(
        engine_, dnnl::prop_kind::backward, kDirection, x, state, kernel, recurrent, bias, y,
        none,                                        // The values,
        x, state, kernel, recurrent, bias, y, none,  // and their gradients.
        forward));
  }

  void AddForward(const dnnl::primitive_desc& pass) {
    if (training_) plain_[DNNL_ARG_WORKSPACE] = memory(pass.workspace_desc(), engine_);
    steps_.push_back({dnnl::primitive(pass), WithWeightsFor(pass)});
  }

  void AddBackward(const dnnl::primitive_desc& pass) {
    Arguments arguments = WithWeightsFor(pass);
    for (Input input : {kX, kKernel, kRecurrent, kBias}) {
      const memory gradient(pass.query_md(dnnl::query::exec_arg_md, input.gradient), engine_);
      arguments[input.gradient] = gradient;
      if (input.value != kX.value) sums_.push_back(gradient);
    }
    steps_.push_back({dnnl::primitive(pass), arguments});
  }

  // The plain tensors, but with the weights in the layouts that `pass` has chosen.
  Arguments WithWeightsFor(const dnnl::primitive_desc& pass) {
    Arguments arguments = plain_;
    for (int name : {kKernel.value, kRecurrent.value}) {
      const memory::desc layout = pass.query_md(dnnl::query::exec_arg_md, name);
      if (layout == Plain(name)) continue;
      const memory from = plain_.at(name), to = arguments[name] = memory(layout, engine_);
      const Step reorder{dnnl::reorder(from, to), {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}}};
      if (training_) {
        steps_.push_back(reorder);
      } else {
        reorder.primitive.execute(stream_, reorder.arguments);
      }
    }
    return arguments;
  }

  const bool training_, serving_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  Arguments plain_;
  std::vector<memory> sums_;
  std::vector<Step> steps_;
};

void PrintDurations(Benchmark& benchmark, double seconds) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> durations;
  double total = 0;
  do {
    const auto start = Clock::now();
    benchmark.Run();
    durations.push_back(std::chrono::duration<double>(Clock::now() - start).count());
    total += durations.back();
  } while (total < seconds);
  for (double duration : durations) std::cout << duration << ' ';
  std::cout << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> args(argv + 1, argv + argc);
  if (args == std::vector<std::string>{"--version"}) {
    const dnnl::version_t& version = *dnnl::version();
    std::cout << version.major << '.' << version.minor << '.' << version.patch << '\n';
    return 0;
  }
  if (args.size() != 6) {
    std::cerr << "usage: onednn_rnn {lstm|gru|classic_gru} {inference|training|serving} N C K T\n";
    return 2;
  }
  Benchmark benchmark({args[0], args[1] == "training", args[1] == "serving", std::stol(args[2]),
                       std::stol(args[3]), std::stol(args[4]), std::stol(args[5])});
  for (std::string command; std::cin >> command; std::cout.flush()) {
    if (double seconds; command == "time" && std::cin >> seconds) {
      PrintDurations(benchmark, seconds);
    } else {
      benchmark.WriteResults();
    }
  }
}

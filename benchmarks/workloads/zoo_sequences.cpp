// The zoo's models of token sequences. Their twins are in zoo_sequences.py.

#include "workloads/zoo.hpp"

namespace bench {
namespace {

using namespace kiln;

constexpr Size vocabulary = 8192;
constexpr Size width = 512;

/// Predicts a token at each position from what `body` makes of the embeddings.
template <class Body>
struct LanguageModel {
  nn::Embedding<> embed{vocabulary, width};
  Body body;
  Linear head{width, vocabulary};
  KILN_MODULE(embed, body, head);

  T operator()(const T& tokens, const T& targets, const auto&... more) const {
    return cross_entropy(head(body(embed(tokens), more...)).flatten(0, 1), targets.flatten());
  }
};

T tokens(const Run& run) { return randint(vocabulary, {run.sizes[0], run.sizes[1]}); }

template <class Body>
void language_model(const Run& run) {
  train_model(run, LanguageModel<Body>{}, tokens(run), tokens(run));
}

template <class Block, Size Count>
struct Stack {
  std::vector<Block> blocks = several<Block>(Count);
  nn::RmsNorm<> norm{width};
  KILN_MODULE(blocks, norm);

  T operator()(T x) const {
    for (const Block& block : blocks) x = block(x);
    return norm(x);
  }
};

struct Recurrent {
  nn::Lstm<> lstm{width, width, {.num_layers = 2, .batch_first = true}};
  KILN_MODULE(lstm);

  T operator()(const T& x) const { return lstm(x).output; }
};

/// An encoder with dropout, over padded sequences.
struct Encoder {
  std::vector<nn::TransformerEncoderLayer<>> blocks = several<nn::TransformerEncoderLayer<>>(
      4, width, 8, nn::TransformerEncoderLayerOptions<>{.activation = nn::Gelu{}, .batch_first = true});
  KILN_MODULE(blocks);

  T operator()(T x, const T& lengths) const {
    const T is_padding = arange(x.size(1)) >= lengths.unsqueeze(1);
    for (const auto& block : blocks) x = block(x, {.key_padding_mask = is_padding});
    return x;
  }
};

void encoder(const Run& run) {
  Run with_dropout = run;
  with_dropout.is_random = true;
  train_model(with_dropout, LanguageModel<Encoder>{}, tokens(run), tokens(run),
              randint(run.sizes[1] / 2, run.sizes[1] + 1, {run.sizes[0]}));
}

Linear projection(Size in, Size out) { return {in, out, {.bias = false}}; }

struct LlamaBlock {
  nn::RmsNorm<> norm1{width}, norm2{width};
  Linear query = projection(width, width), key = projection(width, 128), value = projection(width, 128);
  Linear out = projection(width, width);
  Linear gate = projection(width, 1408), up = projection(width, 1408), down = projection(1408, width);
  KILN_MODULE(norm1, norm2, query, key, value, out, gate, up, down);

  T operator()(T x) const {
    const auto heads = [&](const T& y) { return y.reshape({x.size(0), x.size(1), -1, 64}).transpose(1, 2); };
    T h = norm1(x);
    h = scaled_dot_product_attention(rotary_embedding(heads(query(h))), rotary_embedding(heads(key(h))),
                                     heads(value(h)), {.is_causal = true, .enable_gqa = true});
    x = x + out(h.transpose(1, 2).flatten(2));
    h = norm2(x);
    return x + down(silu(gate(h)) * up(h));
  }
};

/// A mixture of experts, in which each expert chooses its tokens.
struct ExpertBlock {
  static constexpr Size experts = 8;
  nn::RmsNorm<> norm{width};
  Linear router{width, experts};
  nn::Parameter<> up{0.04 * randn({experts, width, 2 * width})};
  nn::Parameter<> down{0.03 * randn({experts, 2 * width, width})};
  KILN_MODULE(norm, router, up, down);

  T operator()(const T& x) const {
    const T rows = norm(x).flatten(0, 1);
    const auto [weights, chosen] = topk(softmax(router(rows), 1).transpose(0, 1), 2 * rows.size(0) / experts);
    const T taken = index_select(rows, 0, chosen.flatten()).reshape({experts, -1, width});
    const T answers = matmul(gelu(matmul(taken, up.value())), down.value()) * weights.unsqueeze(2);
    return index_add(x.flatten(0, 1), 0, chosen.flatten(), answers.flatten(0, 1).to(x.dtype()))
        .reshape(x.shape());
  }
};

/// A selective state-space layer with 4 states for each channel. It scans in closed form, by running sums.
struct StateSpaceBlock {
  nn::RmsNorm<> norm{width};
  Linear widen{width, 2 * width}, step{width, width}, select{width, 8}, out{width, width};
  nn::Conv1d<> conv{width, width, 4, {.padding = 3, .groups = width}};
  nn::Parameter<> rates{0.01 * rand({width, 4})};
  KILN_MODULE(norm, widen, step, select, out, conv, rates);

  T operator()(const T& x) const {
    const std::vector<T> halves = chunk(widen(norm(x)), 2, 2);
    const T u = silu(conv(halves[0].transpose(1, 2)).slice(2, 0, x.size(1)).transpose(1, 2));
    const T delta = softplus(step(u).to(DType::f32));
    const std::vector<T> ports = chunk(select(u).unsqueeze(2), 2, 3);
    const T decay = exp(-cumsum(delta, 1).unsqueeze(3) * rates.value());
    const T states = decay * cumsum((delta * u).unsqueeze(3) * ports[0] / decay, 1);
    return x + out(sum(states * ports[1], 3) * silu(halves[1]));
  }
};

constexpr Workload workloads[] = {
    {"lstm", language_model<Recurrent>, {4, 16}, {64, 128}, "LSTM, batch {}, {} tokens"},
    {"encoder", encoder, {8, 128}, {32, 384}, "Padded encoder, batch {}, {} tokens"},
    {"llama", language_model<Stack<LlamaBlock, 4>>, {2, 64}, {16, 1024}, "Llama, batch {}, {} tokens"},
    {"experts", language_model<Stack<ExpertBlock, 3>>, {2, 64}, {16, 1024}, "Experts, batch {}, {} tokens"},
    {"state_space",
     language_model<Stack<StateSpaceBlock, 3>>,
     {2, 64},
     {32, 512},
     "State space, batch {}, {} tokens"},
};
const Group group("zoo", workloads, Kind::whole_model);

}  // namespace
}  // namespace bench

// The zoo's models of points, graphs and records. Their twins are in zoo_points.py.

#include "workloads/zoo.hpp"

namespace bench {
namespace {

using namespace kiln;

/// Hashed feature grids of several resolutions over the unit square, which feed a small network.
struct FeatureGrid {
  static constexpr Size entries = 1 << 16;
  std::vector<nn::Embedding<>> tables = several<nn::Embedding<>>(8, entries, 4);
  Sequential head = mlp<nn::Relu>({32, 64, 64, 3});
  KILN_MODULE(tables, head);

  T operator()(const T& points, const T& colours) const {
    std::vector<T> features;
    for (const nn::Embedding<>& table : tables) {
      const T scaled = points * (16 << features.size());
      const T cell = floor(scaled).to(DType::i64), fraction = scaled - floor(scaled);
      const T u = fraction.slice(1, 0, 1), v = fraction.slice(1, 1, 2);
      const auto corner = [&](int dx, int dy) {
        return table(((cell.select(1, 0) + dx) ^ ((cell.select(1, 1) + dy) * 2654435761)) % entries);
      };
      features.push_back((corner(0, 0) * (1 - u) + corner(1, 0) * u) * (1 - v) +
                         (corner(0, 1) * (1 - u) + corner(1, 1) * u) * v);
    }
    return mse_loss(head(cat(features, 1)), colours);
  }
};

void feature_grid(const Run& run) {
  train_model(run, FeatureGrid{}, rand({run.sizes[0], 2}), rand({run.sizes[0], 3}));
}

struct GraphNetwork {
  static constexpr Size width = 128;
  std::vector<Linear> messages = several<Linear>(3, width, width), updates = several<Linear>(3, width, width);
  Linear head{width, 40};
  KILN_MODULE(messages, updates, head);

  T operator()(T x, const T& from, const T& to, const T& weights, const T& labels) const {
    for (std::size_t layer = 0; layer < messages.size(); ++layer) {
      const T sent = index_select(messages[layer](x), 0, from) * weights.unsqueeze(1);
      x = relu(updates[layer](x) + index_add(zeros({x.size(0), width}), 0, to, sent));
    }
    return cross_entropy(head(x), labels);
  }
};

void graph(const Run& run) {
  const Size nodes = run.sizes[0], edges = run.sizes[1];
  train_model(run, GraphNetwork{}, randn({nodes, GraphNetwork::width}), randint(nodes, {edges}),
              randint(nodes, {edges}), 0.2 * rand({edges}), randint(40, {nodes}));
}

/// Pools bags of embeddings from large tables, and takes the dot products of all pairs of them.
struct Recommender {
  std::vector<nn::Embedding<>> tables;
  Sequential bottom = mlp<nn::Relu>({13, 256, 64}), top = mlp<nn::Relu>({64 + 81, 512, 256, 1});
  KILN_MODULE(tables, bottom, top);

  explicit Recommender(Size rows) : tables(several<nn::Embedding<>>(8, rows, 64)) {}

  T operator()(const T& numbers, const T& bags, const T& clicks) const {
    std::vector<T> fields{bottom(numbers)};
    for (std::size_t i = 0; i < tables.size(); ++i)
      fields.push_back(mean(tables[i](bags.select(1, static_cast<Size>(i))), 1));
    const T all = stack(fields, 1);
    const T pairs = matmul(all, all.transpose(1, 2)).flatten(1);
    return binary_cross_entropy_with_logits(top(cat({fields[0], pairs}, 1)).squeeze(1), clicks);
  }
};

void recommender(const Run& run) {
  const Size batch = run.sizes[0], rows = run.sizes[1];
  // A few rows are far more popular than the others.
  const T bags = (pow(rand({batch, 8, 10}), 3) * (rows - 1)).to(DType::i64);
  train_model(run, Recommender(rows), randn({batch, 13}), bags, round(rand({batch})));
}

/// Edge convolutions over each point's nearest neighbours.
struct PointNetwork {
  std::vector<Sequential> edges{mlp<nn::Relu>({6, 64, 64}), mlp<nn::Relu>({128, 128, 128})};
  Sequential lift{Linear(128, 512), nn::Relu{}}, head = mlp<nn::Relu>({512, 256, 40});
  KILN_MODULE(edges, lift, head);

  T operator()(T x, const T& labels) const {
    const Size batch = x.size(0), count = x.size(1);
    const T distances = sum(square(x.unsqueeze(2) - x.unsqueeze(1)), 3);
    const T nearest = topk(distances, 16, 2, false).indices + arange(batch).reshape({batch, 1, 1}) * count;
    for (const Sequential& edge : edges) {
      const T others = index_select(x.flatten(0, 1), 0, nearest.flatten()).reshape({batch, count, 16, -1});
      const T own = x.unsqueeze(2).expand(others.shape());
      x = amax(edge(cat({others - own, own}, 3)), 2);
    }
    return cross_entropy(head(amax(lift(x), 1)), labels);
  }
};

void point_cloud(const Run& run) {
  train_model(run, PointNetwork{}, randn({run.sizes[0], run.sizes[1], 3}), randint(40, {run.sizes[0]}));
}

/// An actor and a critic under PPO's clipped loss.
struct Policy {
  Sequential actor = mlp<nn::Tanh>({48, 256, 256, 12}), critic = mlp<nn::Tanh>({48, 256, 256, 1});
  nn::Parameter<> log_std{zeros({12})};
  KILN_MODULE(actor, critic, log_std);

  T operator()(const T& states, const T& actions, const T& old_log_p, const T& returns) const {
    const T log_p = sum(-0.5 * square((actions - actor(states)) / exp(log_std.value())) - log_std.value(), 1);
    const T values = critic(states).squeeze(1);
    const T advantages = returns - values.detach(), ratio = exp(log_p - old_log_p);
    return mean(square(values - returns)) -
           mean(minimum(ratio * advantages, clamp(ratio, 0.8, 1.2) * advantages));
  }
};

void policy(const Run& run) {
  const Size batch = run.sizes[0];
  const T actions = randn({batch, 12});
  train_model(run, Policy{}, randn({batch, 48}), actions, sum(-0.5 * square(actions), 1), randn({batch}));
}

/// An energy of pairwise distances, trained on its gradient.
struct Potential {
  Sequential filter = mlp<nn::Silu>({32, 64, 64}), readout = mlp<nn::Silu>({64, 64, 1});
  KILN_MODULE(filter, readout);

  T operator()(const T& atoms, const T& forces) const {
    const T x = atoms.require_grad();
    const T distances = sqrt(sum(square(x.unsqueeze(2) - x.unsqueeze(1)), 3, true) + 0.01);
    const T energy = sum(readout(sum(filter(exp(-4 * square(distances - arange(32) * 0.15))), 2)));
    return mse_loss(-energy.backward({.create_graph = true, .inputs = {x}})[x], forces);
  }
};

void forces(const Run& run) {
  const Shape shape{run.sizes[0], run.sizes[1], 3};
  train_model(run, Potential{}, randn(shape), randn(shape));
}

constexpr Workload workloads[] = {
    {"feature_grid", feature_grid, {4096}, {1 << 18}, "Feature grids, {} points"},
    {"graph", graph, {2000, 20000}, {100000, 1200000}, "Graph network, {} nodes, {} edges"},
    {"recommender", recommender, {256, 5000}, {8192, 200000}, "Recommender, batch {}, {} rows"},
    {"point_cloud", point_cloud, {2, 256}, {32, 1024}, "Point cloud, batch {}, {} points"},
    {"policy", policy, {512}, {4096}, "Policy network, batch {}"},
    {"forces", forces, {8, 16}, {128, 32}, "Forces, batch {}, {} atoms"},
};
const Group group("zoo", workloads, Kind::whole_model);

}  // namespace
}  // namespace bench

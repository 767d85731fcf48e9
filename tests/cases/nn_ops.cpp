// Windows, norms, losses and the other functions that layers are made of.
#include "cases/table.hpp"

namespace kiln::cases {
namespace {

using A = Arguments;
using T = Tensor<>;
using std::int64_t;

Padding padding_of(A& a) {
  if (a.is<std::string>("padding"))
    return a.choice<Padding>("padding", {{"valid", 0}, {"same", Padding::same()}});
  if (!a.has("padding") || a.is<Shape>("padding")) return a.sizes("padding", 0);
  Sizes before;
  Sizes after;
  for (const Shape& pair : a.get<std::vector<Shape>>("padding")) {
    before.push_back(pair[0]);
    after.push_back(pair[1]);
  }
  return Padding::uneven(before, after);
}

Op convolution(T (*function)(T, T, T, const ConvOptions&)) {
  return [=](A& a) {
    return function(a.input(), a.tensor("weight"), a.optional_tensor("bias"),
                    {a.sizes("stride", 1), padding_of(a), a.sizes("dilation", 1), a.integer("groups", 1)});
  };
}

Op transposed(T (*function)(T, T, T, const ConvTransposeOptions&)) {
  return [=](A& a) {
    return function(a.input(), a.tensor("weight"), a.optional_tensor("bias"),
                    {a.sizes("stride", 1), a.sizes("padding", 0), a.sizes("output_padding", 0),
                     a.integer("groups", 1), a.sizes("dilation", 1)});
  };
}

Op maxima(auto plain, auto with_indices) {
  return [=](A& a) -> Results {
    const MaxPoolOptions options{a.sizes("stride", {}), a.sizes("padding", 0), a.sizes("dilation", 1),
                                 a.flag("ceil_mode")};
    if (!a.flag("return_indices")) return plain(a.input(), a.sizes("kernel_size"), options);
    const auto [values, indices] = with_indices(a.input(), a.sizes("kernel_size"), options);
    return Tensors{values, indices};
  };
}

Op means(T (*function)(T, const Sizes&, const AvgPoolOptions&)) {
  return [=](A& a) {
    return function(a.input(), a.sizes("kernel_size"),
                    {a.sizes("stride", {}), a.sizes("padding", 0), a.flag("ceil_mode"),
                     a.flag("count_include_pad", true), a.optional<int64_t>("divisor_override")});
  };
}

Op adaptive(T (*function)(T, const Sizes&)) {
  return [=](A& a) { return function(a.input(), a.sizes("output_size")); };
}

Interpolation mode_of(A& a, Interpolation usual) {
  using enum Interpolation;
  return a.choice<Interpolation>("mode", {{"", usual},
                                          {"nearest", nearest},
                                          {"nearest-exact", nearest_exact},
                                          {"linear", linear},
                                          {"bilinear", bilinear},
                                          {"trilinear", trilinear},
                                          {"bicubic", bicubic},
                                          {"area", area}});
}

T run_batch_norm(A& a) {
  const BatchNormOptions options{a.flag("training"), a.real("momentum", 0.1), a.real("eps", 1e-5)};
  const auto with = [&](const auto& mean, const auto& variance) {
    return batch_norm(a.input(), mean, variance, a.optional_tensor("weight"), a.optional_tensor("bias"),
                      options);
  };
  if (!a.has("running_mean")) return with(T(), T());
  return with(Cell<>(a.tensor("running_mean")), Cell<>(a.tensor("running_var")));
}

T run_interpolate(A& a) {
  const ScaleFactors factors = a.get("scale_factor", std::vector<double>());
  return interpolate(
      a.input(), {a.sizes("size", {}), factors, mode_of(a, Interpolation::nearest), a.flag("align_corners"),
                  a.flag("recompute_scale_factor"), a.flag("antialias")});
}

T run_embedding(A& a) {
  // A dense gradient has the values of a sparse one.
  a.flag("sparse");
  return embedding(a.tensor("indices"), a.tensor("weight"),
                   {a.optional<int64_t>("padding_idx"), a.optional<double>("max_norm"),
                    a.real("norm_type", 2), a.flag("scale_grad_by_freq")});
}

const Family window_ops{
    {"conv1d", convolution(conv1d)},
    {"conv2d", convolution(conv2d)},
    {"conv3d", convolution(conv3d)},
    {"conv_transpose1d", transposed(conv_transpose1d)},
    {"conv_transpose2d", transposed(conv_transpose2d)},
    {"conv_transpose3d", transposed(conv_transpose3d)},
    {"max_pool1d", maxima(max_pool1d<Default>, max_pool1d_with_indices<Default>)},
    {"max_pool2d", maxima(max_pool2d<Default>, max_pool2d_with_indices<Default>)},
    {"max_pool3d", maxima(max_pool3d<Default>, max_pool3d_with_indices<Default>)},
    {"avg_pool1d", means(avg_pool1d)},
    {"avg_pool2d", means(avg_pool2d)},
    {"avg_pool3d", means(avg_pool3d)},
    {"adaptive_avg_pool1d", adaptive(adaptive_avg_pool1d)},
    {"adaptive_avg_pool2d", adaptive(adaptive_avg_pool2d)},
    {"adaptive_avg_pool3d", adaptive(adaptive_avg_pool3d)},
};

const Family norm_ops{
    {"softmax", [](A& a) { return softmax(a.input(), a.integer("dim")); }},
    {"log_softmax", [](A& a) { return log_softmax(a.input(), a.integer("dim")); }},
    {"batch_norm", run_batch_norm},
    {"layer_norm",
     [](A& a) {
       return layer_norm(a.input(), a.sizes("normalized_shape"), a.optional_tensor("weight"),
                         a.optional_tensor("bias"), {a.real("eps", 1e-5)});
     }},
    {"group_norm",
     [](A& a) {
       return group_norm(a.input(), a.integer("num_groups"), a.optional_tensor("weight"),
                         a.optional_tensor("bias"), {a.real("eps", 1e-5)});
     }},
    {"rms_norm",
     [](A& a) {
       return rms_norm(a.input(), a.sizes("normalized_shape"), a.optional_tensor("weight"),
                       {a.optional<double>("eps")});
     }},
};

const Family loss_ops{
    {"mse_loss",
     [](A& a) {
       return mse_loss(a.input(), a.tensor("target"), {reduction_of(a), a.optional_tensor("weight")});
     }},
    {"l1_loss",
     [](A& a) {
       return l1_loss(a.input(), a.tensor("target"), {reduction_of(a), a.optional_tensor("weight")});
     }},
    {"smooth_l1_loss",
     [](A& a) {
       return smooth_l1_loss(a.input(), a.tensor("target"), {reduction_of(a), a.real("beta", 1)});
     }},
    {"huber_loss",
     [](A& a) {
       return huber_loss(a.input(), a.tensor("target"),
                         {reduction_of(a), a.real("delta", 1), a.optional_tensor("weight")});
     }},
    {"binary_cross_entropy_with_logits",
     [](A& a) {
       return binary_cross_entropy_with_logits(
           a.input(), a.tensor("target"),
           {a.optional_tensor("weight"), reduction_of(a), a.optional_tensor("pos_weight")});
     }},
    {"kl_div",
     [](A& a) { return kl_div(a.input(), a.tensor("target"), {reduction_of(a), a.flag("log_target")}); }},
    {"nll_loss",
     [](A& a) {
       return nll_loss(a.input(), a.tensor("target"),
                       {a.optional_tensor("weight"), a.integer("ignore_index", -100), reduction_of(a)});
     }},
    {"cross_entropy",
     [](A& a) {
       return cross_entropy(a.input(), a.tensor("target"),
                            {a.optional_tensor("weight"), a.integer("ignore_index", -100), reduction_of(a),
                             a.real("label_smoothing", 0)});
     }},
};

const Family other_ops{
    {"linear", [](A& a) { return linear(a.input(), a.tensor("weight"), a.optional_tensor("bias")); }},
    {"embedding", run_embedding},
    {"interpolate", run_interpolate},
    {"pixel_shuffle", [](A& a) { return pixel_shuffle(a.input(), a.integer("upscale_factor")); }},
    {"pixel_unshuffle", [](A& a) { return pixel_unshuffle(a.input(), a.integer("downscale_factor")); }},
    {"pad",
     [](A& a) {
       using enum PadMode;
       const auto mode = a.choice<PadMode>(
           "mode",
           {{"constant", constant}, {"reflect", reflect}, {"replicate", replicate}, {"circular", circular}});
       return pad(a.input(), a.get<std::vector<int64_t>>("pad"), {mode, a.real("value", 0)});
     }},
    {"grid_sample",
     [](A& a) {
       using enum GridPadding;
       const auto padding = a.choice<GridPadding>(
           "padding_mode", {{"zeros", zeros}, {"border", border}, {"reflection", reflection}});
       return grid_sample(a.input(), a.tensor("grid"),
                          {mode_of(a, Interpolation::bilinear), padding, a.flag("align_corners")});
     }},
    {"scaled_dot_product_attention",
     [](A& a) {
       return scaled_dot_product_attention(
           a.tensor("query"), a.tensor("key"), a.tensor("value"),
           {a.optional_tensor("attn_mask"), a.real("dropout_p", 0), a.flag("is_causal"),
            a.optional<double>("scale"), a.flag("enable_gqa")});
     }},
};

}  // namespace
}  // namespace kiln::cases

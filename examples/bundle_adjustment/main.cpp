// Recovers cameras and points from noisy pictures of the points, by Levenberg-Marquardt. The model is written
// for one camera and one point; `jacobian` differentiates it, and `vmap` applies that to every pair.
#include <iostream>
#include <kiln/kiln.hpp>
#include <kiln/linalg.hpp>

namespace {

using namespace kiln;

constexpr int camera_count = 8;
constexpr int point_count = 200;
/// In units of the focal length: half a pixel at a focal length of 500.
constexpr double noise = 1e-3;

struct Scene {
  /// [cameras, 6]: the vector part of a quaternion whose scalar part is 1, and then a translation.
  Tensor<> cameras;
  /// [points, 3].
  Tensor<> points;
};

Tensor<> project(const Tensor<>& camera, const Tensor<>& point) {
  const Tensor<> axis = camera[Slice{0, 3}];
  const Tensor<> across = cross(axis, point);
  const Tensor<> seen =
      point + 2 * (across + cross(axis, across)) / (1 + sum(square(axis))) + camera[Slice{3}];
  return seen[Slice{0, 2}] / seen[2];
}

/// `function` of every camera and point, with results that start with the axes [cameras, points].
auto for_all_pairs(const auto& function, const Scene& scene) {
  const auto over_points = vmap(function, {.in_dims = {std::nullopt, 0}});
  return vmap(over_points, {.in_dims = {0, std::nullopt}})(scene.cameras, scene.points);
}

/// The damped Gauss-Newton step. Each point's 3x3 block is eliminated first, which leaves a small system for
/// the cameras.
Scene improved(const Scene& scene, const Tensor<>& residuals, const Tensor<>& is_free, double damping) {
  const auto [by_any_camera, by_point] = for_all_pairs(jacobian<0, 1>(project), scene);
  const Tensor<> by_camera = by_any_camera * is_free.reshape({-1, 1, 1, 1});
  const Tensor<> u = einsum("cpra,cprb->cab", {by_camera, by_camera}) + damping * eye(6);
  const Tensor<> v_inverse = linalg::inv(einsum("cpri,cprj->pij", {by_point, by_point}) + damping * eye(3));
  const Tensor<> w = einsum("cpra,cpri->capi", {by_camera, by_point}).flatten(0, 1);
  const Tensor<> camera_pull = einsum("cpra,cpr->ca", {by_camera, residuals}).flatten();
  const Tensor<> point_pull = einsum("cpri,cpr->pi", {by_point, residuals});

  const Tensor<> y = einsum("api,pij->apj", {w, v_inverse});
  const Tensor<> camera_step = linalg::solve(block_diag(unbind(u)) - einsum("api,bpi->ab", {y, w}),
                                             camera_pull - einsum("api,pi->a", {y, point_pull}));
  const Tensor<> point_step =
      einsum("pij,pj->pi", {v_inverse, point_pull - einsum("apj,a->pj", {w, camera_step})});
  return {scene.cameras + camera_step.reshape({-1, 6}), scene.points + point_step};
}

double rms(const Tensor<>& x) { return sqrt(mean(square(x))).item<double>(); }

bool adjust() {
  const Tensor<> turns = linspace(-0.5, 0.5, camera_count).unsqueeze(1);
  const Scene truth{turns * tensor({0.2f, 1.f, 0.f, 0.f, 0.f, 0.f}) + tensor({0.f, 0.f, 0.f, 0.f, 0.f, 4.f}),
                    rand({point_count, 3}) * 2 - 1};
  const Tensor<> pictures = for_all_pairs(project, truth) + noise * randn({camera_count, point_count, 2});
  const auto residuals_of = [&](const Scene& scene) { return pictures - for_all_pairs(project, scene); };

  // Pictures do not tell a scene's place, orientation or size, so the two outer cameras are known.
  const Tensor<> is_free = (abs(turns) < 0.49).to(DType::f32);
  Scene scene{truth.cameras + 0.1 * is_free * randn_like(truth.cameras),
              truth.points + 0.2 * randn_like(truth.points)};
  double damping = 0.1;
  double error = rms(residuals_of(scene));
  for (int iteration = 0; iteration < 12; ++iteration) {
    std::cout << "iteration " << iteration << ": reprojection error " << error << '\n';
    const Scene trial = improved(scene, residuals_of(scene), is_free, damping);
    const double trial_error = rms(residuals_of(trial));
    damping *= trial_error < error ? 0.2 : 10;
    if (trial_error < error) {
      scene = trial;
      error = trial_error;
    }
  }
  const double camera_error = rms(scene.cameras - truth.cameras);
  const double point_error = rms(scene.points - truth.points);
  std::cout << "error of the cameras " << camera_error << ", and of the points " << point_error << '\n';
  return error < noise && camera_error < 5 * noise && point_error < 5 * noise;
}

}  // namespace

int main() {
  try {
    return adjust() ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

// Tensors and parameters from Eigen and back, and ops that are written in Eigen.

#include <cstdint>
#include <type_traits>

#include "lockstep/nn/gradient_check.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing::with_eigen {

using ByRows = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

Eigen::MatrixXd one_to_six() {
  return Eigen::MatrixXd{{1, 2, 3}, {4, 5, 6}};
}

bool holds(const Tensor& tensor, const Shape& shape, const Numbers& values) {
  return tensor.shape() == shape && tensor.to_vector() == values;
}

template <class Left, class Right>
concept Multiplies = requires(const Left& left, const Right& right) {
  left* right;
};

TEST_CASE("a tensor is made from any dense Eigen expression, in row-major order") {
  const Eigen::MatrixXd m = one_to_six();
  CHECK(holds(m, {2, 3}, {1, 2, 3, 4, 5, 6}));
  CHECK(holds(ByRows(m), {2, 3}, {1, 2, 3, 4, 5, 6}));
  CHECK(holds(m.transpose(), {3, 2}, {1, 4, 2, 5, 3, 6}));
  CHECK(holds(m.rightCols(2), {2, 2}, {2, 3, 5, 6}));
  CHECK(holds(m.array().square() - 1, {2, 3}, {0, 3, 8, 15, 24, 35}));
  CHECK(holds(m * m.transpose(), {2, 2}, {14, 32, 32, 77}));
  CHECK(holds(m(std::vector{1, 1}, std::vector{2, 0}), {2, 2}, {6, 4, 6, 4}));
  const Numbers spread{1, 0, 2, 0, 0, 3, 0, 4};
  using Strides = Eigen::Stride<5, 2>;
  CHECK(holds(Eigen::Map<const Eigen::Matrix2d, 0, Strides>(spread.data()), {2, 2}, {1, 3, 2, 4}));
  CHECK(holds(Eigen::MatrixXd(3, 0), {3, 0}, {}));
  CHECK(holds(Eigen::MatrixXd(2, 0) * Eigen::MatrixXd(0, 1), {2, 1}, {0, 0}));
}

TEST_CASE("an Eigen vector has one dimension, and a matrix of one column has two") {
  const Eigen::MatrixXd m = one_to_six();
  CHECK(holds(m.row(1), {3}, {4, 5, 6}));
  CHECK(holds(m.col(1), {2}, {2, 5}));
  CHECK(holds(m * Eigen::Vector3d(1, 0, 1), {2}, {4, 10}));
  CHECK(holds(m.leftCols(1), {2, 1}, {1, 4}));
  CHECK(holds(Eigen::VectorXd(), {0}, {}));
}

TEST_CASE("a tensor has the scalar type of its Eigen expression, and elements of its own") {
  Eigen::Vector2f v(1, 2);
  const Tensor x = v;
  v.setZero();
  CHECK(holds(x, {2}, {1, 2}));
  CHECK(x.dtype() == DType::float32);
  CHECK(Tensor(v.cast<double>()).dtype() == DType::float64);
  CHECK(Tensor(v.cast<int>()).dtype() == DType::int32);
  CHECK(Tensor(v.cast<Eigen::Index>()).dtype() == DType::int64);
  CHECK(Tensor(v.cast<BFloat16>()).dtype() == DType::bfloat16);
  const Tensor mask = one_to_six().array() > 4;
  CHECK(mask.dtype() == DType::uint8);
  CHECK(holds(mask, {2, 3}, {0, 0, 0, 0, 1, 1}));
  CHECK(holds(embedding(Eigen::Vector2i(1, 0), one_to_six()), {2, 3}, {4, 5, 6, 1, 2, 3}));
  CHECK_THROWS_WITH(x + Eigen::Vector2d(1, 2), contains("cannot mix float32"));
}

TEST_CASE("Eigen's operators keep their meaning beside those of tensors") {
  const Eigen::Vector2d u(1, 2);
  const Eigen::Array2d a(1, 2);
  const Tensor x = u;
  CHECK(holds(x * (u.transpose() * u), {2}, {5, 10}));
  CHECK(holds(Tensor(u.transpose() * u), {1}, {5}));
  CHECK(holds(x * a + u, {2}, {2, 6}));
  CHECK(holds(a * x, {2}, {1, 4}));
  STATIC_REQUIRE_FALSE(std::is_same_v<decltype(pow(abs(-a), 2) * 2 / a + 1), Tensor>);
  STATIC_REQUIRE_FALSE(std::is_same_v<decltype(2 * u * u.transpose()), Tensor>);
  STATIC_REQUIRE(Multiplies<Tensor, Eigen::ArrayXXd>);
  STATIC_REQUIRE_FALSE(Multiplies<Tensor, Eigen::MatrixXd>);
  STATIC_REQUIRE_FALSE(Multiplies<decltype(u.transpose()), Parameter>);
}

TEST_CASE("a tensor gives back an Eigen matrix in either order, an array or a vector") {
  const Tensor x = doubles({2, 3}, {1, 2, 3, 4, 5, 6});
  CHECK(x.to_eigen<Eigen::MatrixXd>() == one_to_six());
  CHECK(x.to_eigen<ByRows>() == one_to_six());
  CHECK(x.to_eigen<Eigen::MatrixXf>() == one_to_six().cast<float>());
  CHECK(reshape(x, {2, 1, 3}).to_eigen<Eigen::Array<double, 2, 3>>().matrix() == one_to_six());
  for (const Shape& shape : {Shape{3}, Shape{3, 1}, Shape{1, 3}}) {
    CHECK(integers(shape, {7, 8, 9}).to_eigen<Eigen::VectorXi>() == Eigen::Vector3i(7, 8, 9));
    CHECK(integers(shape, {7, 8, 9}).to_eigen<Eigen::RowVector3i>() == Eigen::RowVector3i(7, 8, 9));
  }
  CHECK(Tensor::zeros({3, 0}).to_eigen<Eigen::MatrixXf>().rows() == 3);
  CHECK(Tensor::zeros({0}).to_eigen<Eigen::VectorXf>().size() == 0);
  CHECK_THROWS_WITH(x.to_eigen<Eigen::VectorXd>(), contains("[2, 3] gives 3 columns"));
  CHECK_THROWS_WITH(x.to_eigen<Eigen::Matrix3d>(), contains("2 rows, but the Eigen type has 3"));
  using Small = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, 0, 2, 2>;
  CHECK_THROWS_WITH(x.to_eigen<Small>(), contains("at most 2"));
  CHECK_THROWS_WITH(Tensor().to_eigen<ByRows>(), contains("undefined"));
}

TEST_CASE("a parameter starts from an Eigen expression, and is assigned one") {
  const Parameter w(one_to_six().leftCols(2));
  sum(w * w).backward();
  CHECK(w.grad().to_eigen<Eigen::Matrix2d>() == Eigen::Matrix2d{{2, 4}, {8, 10}});
  w.assign(w.matrix<double>().transpose());
  CHECK(holds(w, {2, 2}, {1, 4, 2, 5}));
  w.assign(Eigen::Matrix2f::Identity());
  CHECK(holds(w, {2, 2}, {1, 0, 0, 1}));
  CHECK_THROWS_WITH(w.assign(one_to_six()), contains("[2, 3]") && contains("[2, 2]"));
  CHECK_THROWS_WITH(Parameter(Eigen::Vector2i(1, 2)), contains("not int32"));
}

/// `x * w^T`, as a linear layer computes it.
Tensor project(const Tensor& input, const Tensor& weight) {
  return eigen_op(
      {input, weight}, {input.size(0), weight.size(0)},
      [](const auto& x, const auto& w, auto& y) { y = x.matrix() * w.matrix().transpose(); },
      [](const auto& x, const auto& w, const auto& dy, auto& dx, auto& dw) {
        dx = dy.matrix() * w.matrix();
        dw = dy.matrix().transpose() * x.matrix();
      });
}

TEST_CASE("an Eigen op has the right values and gradients, in either type") {
  CHECK(holds(project(one_to_six(), one_to_six()), {2, 2}, {14, 32, 32, 77}));
  CHECK(op_slope_error({{3, 5}, {2, 5}}, [](const Tensors& in) { return project(in[0], in[1]); }) <
        slope_tolerance);
  const Parameter x({3, 3}, Init::normal(0, 1));
  CHECK_NOTHROW(check_gradients({x}, [&] { return project(x, x); }));
}

TEST_CASE("an Eigen op may give a number, or a vector of all its elements") {
  const auto half_square = [](const Tensors& in) {
    return eigen_op<double>(
        {in[0]}, {}, [](const auto& x, auto& y) { y = x.square().sum() / 2; },
        [](const auto& x, const auto& dy, auto& dx) { dx = x * dy(0, 0); });
  };
  const auto row_sums = [](const Tensors& in) {
    return eigen_op<double>(
        {in[0]}, {2}, [](const auto& x, auto& y) { y = x.rowwise().sum(); },
        [](const auto& x, const auto& dy, auto& dx) {
          dx = dy.transpose().replicate(1, x.cols());
        });
  };
  CHECK(holds(half_square({one_to_six()}), {}, {45.5}));
  CHECK(holds(row_sums({one_to_six()}), {2}, {6, 15}));
  CHECK(op_slope_error({{2, 2, 3}}, half_square) < slope_tolerance);
  CHECK(op_slope_error({{2, 3}}, row_sums) < slope_tolerance);
  CHECK_THROWS_WITH(half_square({Tensor::zeros({2})}), contains("takes only float64"));
}

TEST_CASE("an Eigen op names a wrong shape, a wrong type and what was not assigned") {
  const Parameter p(one_to_six());
  const auto same = [](const auto& x, auto& y) { y = x; };
  const auto turn = [](const auto& x, auto& y) { y = x.transpose(); };
  const auto turn_back = [](const auto& /*x*/, const auto& dy, auto& dx) { dx = dy.transpose(); };
  const auto nothing = [](auto&&... /*arguments*/) {};
  CHECK_THROWS_WITH(eigen_op<double>({p}, {2, 3}, turn, nothing),
                    contains("eigen_test.cpp:") && contains("output, of shape [2, 3]") &&
                        contains("expression of shape [3, 2]"));
  CHECK_THROWS_WITH(eigen_op<double>({p}, {2, 3}, nothing, nothing), contains("not assigned"));
  CHECK_THROWS_WITH(sum(eigen_op<double>({p}, {2, 3}, same, turn_back)).backward(),
                    contains("gradient of input 0") && contains("[3, 2]"));
  CHECK_THROWS_WITH(sum(eigen_op<double>({p}, {2, 3}, same, nothing)).backward(),
                    contains("gradient of input 0") && contains("not assigned"));
  CHECK_THROWS_WITH(project(p, Tensor::zeros({2, 3})), contains("cannot mix"));
  CHECK_THROWS_WITH(project(p, Eigen::MatrixXi::Ones(2, 3)), contains("int32"));
  const Tensor stale = sum(project(p, p));
  p.assign(one_to_six());
  CHECK_THROWS_WITH(stale.backward(), contains("was changed after forward"));
}

}  // namespace lockstep::testing::with_eigen

// The kernels one at a time, on the CPU.
#include <numeric>

#include "cpu/attention.h"
#include "cpu/device.h"
#include "cpu/head.h"
#include "cpu/training/ops.h"

namespace gptkern::cpu {
namespace {

// Rows are prepared this many at a time, so that working memory does not grow with them.
constexpr Index kRowsAtOnce = 1536;
constexpr Index kGeluPiece = 16384;

struct CpuPacked : Packed {
  CpuPacked(Executor& executor, Arena arena, const MatrixView& b, DType dtype)
      : matrix(executor, arena, panels_of(b), {.dtype = dtype}) {}
  PackedMatrix matrix;
};

class CpuOps : public Ops {
 public:
  explicit CpuOps(int threads) : executor_(threads) {}

  std::unique_ptr<Packed> pack(const MatrixView& b, DType dtype) override {
    return std::make_unique<CpuPacked>(executor_, Arena{}, b, dtype);
  }

  void matmul(const float* a, Index rows, const Packed& b, const float* bias, Activation activation,
              float* out) override {
    for_each_product(a, rows, b, [&](Index first_row) {
      const Index columns = product_.matrix().columns();
      product_.multiply(executor_, {out + first_row * columns, columns, columns, bias, activation});
    });
  }

  void linear_cross_entropy(const float* x, Index rows, const Packed& b, const Token* targets,
                            float* out) override {
    std::vector<TokenScore> scores;
    std::vector<int> each_row;
    for_each_product(x, rows, b, [&](Index first_row) {
      scores.resize(product_.rows());
      each_row.resize(product_.rows());
      std::iota(each_row.begin(), each_row.end(), 0);
      scorer_.score(executor_, product_, each_row, targets + first_row, nullptr, scores.data());
      std::ranges::transform(scores, out + first_row, std::negate{}, &TokenScore::logprob);
    });
  }

  void layer_norm(const float* x, const float* residual, Index rows, Index columns,
                  const NormView& norm, float* out, float* total) override {
    executor_.for_rows(rows, columns, 0, [&](Index row, float*) {
      const Index at = row * columns;
      executor_.kernels.layer_norm(x + at, residual ? residual + at : nullptr, columns, norm,
                                   out + at, residual ? total + at : nullptr);
    });
  }

  void gelu(const float* x, Index count, Activation form, float* out) override {
    executor_.run(ceil_div(count, kGeluPiece), 0, [&](Index piece, float*) {
      const Index at = piece * kGeluPiece;
      executor_.kernels.gelu(x + at, std::min(kGeluPiece, count - at), form, out + at);
    });
  }

  void softmax(const float* x, Index rows, Index columns, float* out) override {
    executor_.for_rows(rows, columns, 0, [&](Index row, float*) {
      executor_.kernels.softmax(x + row * columns, columns, out + row * columns);
    });
  }

  void attention(const AttentionProblem& problem, float* out) override {
    attend(executor_, problem, out);
  }

  TrainingOps& training() override {
    if (!training_) training_ = make_training_ops(executor_);
    return *training_;
  }

 private:
  template <class Use>
  void for_each_product(const float* a, Index rows, const Packed& b, const Use& use) {
    const PackedMatrix& matrix = static_cast<const CpuPacked&>(b).matrix;
    const Index channels = matrix.weights().channels;
    for (Index row = 0; row < rows; row += kRowsAtOnce) {
      product_.prepare(executor_, {a + row * channels, std::min(kRowsAtOnce, rows - row), channels},
                       matrix);
      use(row);
    }
  }

  Executor executor_;
  Product product_;
  Scorer scorer_;
  std::unique_ptr<TrainingOps> training_;
};

}  // namespace

std::unique_ptr<Ops> make_ops(int threads) { return std::make_unique<CpuOps>(threads); }

}  // namespace gptkern::cpu

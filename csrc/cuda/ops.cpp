// The kernels one at a time: copy in, launch, copy out.
#include <algorithm>

#include "core/errors.h"
#include "cuda/device.h"
#include "cuda/weights.h"

namespace gptkern::cuda {
namespace {

class CudaOps final : public Ops {
 public:
  std::unique_ptr<Packed> pack(const MatrixView& b, DType dtype) override {
    check_dtype(dtype);
    return std::make_unique<DeviceLinear>(stream_, LinearView{b, nullptr, {}}, dtype, false);
  }

  void matmul(const float* a, Index rows, const Packed& b, const float* bias, Activation activation,
              float* out) override {
    const Matrix& weight = static_cast<const DeviceLinear&>(b).weight;
    if (rows == 0 || weight.rows == 0) return;
    Array input, biases, output, scratch;
    const Matrix product = reserve_matrix(stream_, output, rows, weight.rows, DType::float32);
    cuda::matmul(stream_,
                 {upload(input, a, rows, weight.columns, weight.dtype), weight,
                  upload_vector(stream_, biases, bias, weight.rows), product, activation},
                 scratch);
    download_matrix(stream_, product, out);
  }

  void linear_cross_entropy(const float* x, Index rows, const Packed& b, const Token* targets,
                            float* out) override {
    constexpr Index kRowsAtOnce = 8192;  // bounds the memory of the tiles' partial sums
    const auto& head = static_cast<const DeviceLinear&>(b);
    const Index columns = head.weight.columns;
    Array input;
    Scorer scorer;
    for (Index first = 0; first < rows; first += kRowsAtOnce) {
      const Index count = std::min(kRowsAtOnce, rows - first);
      std::vector<TokenScore> scores(count);
      scorer.score(stream_, upload(input, x + first * columns, count, columns, head.weight.dtype),
                   head.weight, head.bias, targets + first, nullptr, scores.data());
      std::ranges::transform(scores, out + first, [](TokenScore score) { return -score.logprob; });
    }
  }

  void layer_norm(const float* x, const float* residual, Index rows, Index columns,
                  const NormView& view, float* out, float* total) override {
    if (rows == 0 || columns == 0) return;
    Array input, added, output;
    const DeviceNorm norm(stream_, view, columns);
    const LayerNorm problem{
        .in = upload(input, x, rows, columns, DType::float32),
        .norm = norm.get(),
        .out = reserve_matrix(stream_, output, rows, columns, DType::float32),
        .residual = residual ? upload(added, residual, rows, columns, DType::float32) : Matrix{}};
    cuda::layer_norm(stream_, problem);
    download_matrix(stream_, problem.out, out);
    if (residual) download_matrix(stream_, problem.in, total);
  }

  void gelu(const float* x, Index count, Activation form, float* out) override {
    Array array;
    float* values = array.assign(stream_, x, count);
    cuda::gelu(stream_, values, count, form);
    stream_.download(out, values, count * sizeof(float));
  }

  void softmax(const float* x, Index rows, Index columns, float* out) override {
    if (columns == 0) return;
    Array array;
    float* values = array.assign(stream_, x, rows * columns);
    cuda::softmax(stream_, values, rows, columns);
    stream_.download(out, values, rows * columns * sizeof(float));
  }

  void attention(const AttentionProblem& given, float* out) override {
    const Index query_size = given.queries * given.head_dim, key_size = given.keys * given.head_dim;
    if (given.heads * query_size == 0) return;
    require(std::max({given.heads, given.queries, given.keys, given.head_dim}) <= 1 << 30,
            "on the GPU, attention's sizes are at most 2**30");
    const int queries = given.queries, keys = given.keys;
    const DeviceSequence sequence{.rows = keys};
    std::vector<QueryTile> tiles;
    add_tiles(tiles, {0, keys - queries, queries, 0, 0});

    Array q, k, v, output, sequences, device_tiles, mask, mask_index;
    Attention problem{.dtype = DType::float32,
                      .q = q.assign(stream_, given.q, given.heads * query_size),
                      .k = k.assign(stream_, given.k, given.heads * key_size),
                      .v = v.assign(stream_, given.v, given.heads * key_size),
                      .out = output.reserve<float>(stream_, given.heads * query_size),
                      .query_strides = {given.head_dim, query_size},
                      .key_strides = {given.head_dim, key_size},
                      .out_strides = {given.head_dim, query_size},
                      .heads = static_cast<int>(given.heads),
                      .head_dim = static_cast<int>(given.head_dim),
                      .scale = given.scale,
                      .sequences = sequences.assign(stream_, &sequence, 1),
                      .tiles = device_tiles.assign(stream_, tiles.data(), std::ssize(tiles)),
                      .causal = given.causal};
    if (given.mask) {
      problem.mask = mask.assign(stream_, given.mask, given.masks * given.mask_rows * keys);
      problem.mask_index = mask_index.assign(stream_, given.mask_index, given.heads);
      problem.mask_rows = given.mask_rows;
    }
    cuda::attention(stream_, problem, std::ssize(tiles));
    stream_.download(out, problem.out, given.heads * query_size * sizeof(float));
  }

 private:
  Matrix upload(Array& array, const float* values, Index rows, Index columns, DType dtype) {
    return upload_matrix(stream_, array, contiguous(values, rows, columns), dtype);
  }

  Stream stream_;
};

}  // namespace

std::unique_ptr<Ops> make_ops() { return std::make_unique<CudaOps>(); }

}  // namespace gptkern::cuda

// The forward pass's calls, as kernels on one stream.
#include <algorithm>
#include <array>

#include "core/process.h"
#include "cuda/cache.h"
#include "cuda/device.h"
#include "cuda/weights.h"

namespace gptkern::cuda {
namespace {

constexpr Index kBatchRows = 8192;  // the narrowest matmul then has 3 tiles a multiprocessor
constexpr Index kSequences = 256;
constexpr Index kStepsAhead = 16;       // the most that an end-of-text token can waste
constexpr Index kLogitsHeld = 1 << 26;  // on their way to the host
constexpr std::size_t kGraphsKept = 64;

class CudaBackend final : public Backend {
 public:
  CudaBackend(const Shape& shape, DType dtype)
      : shape_(shape),
        dtype_(dtype),
        page_bytes_(shape.n_layers() * layer_values() * size_of(dtype)),
        pool_(std::make_shared<PagePool>(page_bytes_)) {}

  Capacity capacity() const override {
    // The caches get a quarter of the card, less the unused end of each one's last page.
    const Index pages = std::max<Index>(device_limits().memory / 4 / page_bytes_, 2);
    const Index sequences = std::min(kSequences, pages / 2);
    return {kBatchRows, sequences, (pages - sequences) * kPage, kStepsAhead};
  }

  std::unique_ptr<Linear> load_linear(const LinearView& view) override {
    return std::make_unique<DeviceLinear>(stream_, view, dtype_, false);
  }

  std::unique_ptr<Head> load_head(const LinearView& view) override {
    return std::make_unique<DeviceLinear>(stream_, view, dtype_, dtype_ == DType::bfloat16);
  }

  std::unique_ptr<Embedding> load_embedding(const MatrixView& tokens, const MatrixView& positions,
                                            const Head* tied) override {
    return std::make_unique<DeviceEmbedding>(stream_, tokens, positions,
                                             static_cast<const DeviceLinear*>(tied));
  }

  std::unique_ptr<Cache> make_cache(Index positions) override {
    return std::make_unique<PagedCache>(pool_, ceil_div(positions, kPage));
  }

  void begin(const Batch& batch) override {
    batch_ = upload_batch(stream_, arrays_.batch, batch);
    tiles_ = batch_.tiles;
    const auto reserve = [&](Array& array, Index columns, DType dtype) {
      return reserve_matrix(stream_, array, batch.rows(), columns, dtype);
    };
    at(Buffer::stream) = reserve(arrays_.residual, shape_.emb_dim, DType::float32);
    at(Buffer::qkv) = reserve(arrays_.qkv, 3 * shape_.emb_dim, dtype_);
    at(Buffer::mixed) = reserve(arrays_.mixed, shape_.emb_dim, dtype_);
    at(Buffer::hidden) = reserve(arrays_.hidden, shape_.hidden_dim, dtype_);
  }

  void embed(const Embedding& embedding, Buffer out) override {
    cuda::embed(stream_, static_cast<const DeviceEmbedding&>(embedding).tables, batch_.rows.data(),
                at(out));
  }

  void norm_linear(Buffer in, const Linear& linear, Buffer out, Activation activation) override {
    norm_matmul(at(in), static_cast<const DeviceLinear&>(linear), at(out), activation);
  }

  void attention(Buffer qkv, Index layer, Buffer out) override {
    const Matrix& in = at(qkv);
    const std::byte* queries = in.row<std::byte>(0);
    const Index part = shape_.emb_dim * size_of(dtype_), head_dim = shape_.head_dim();
    const Attention problem{.dtype = dtype_,
                            .q = queries,
                            .k = queries + part,
                            .v = queries + 2 * part,
                            .out = at(out).data,
                            .query_strides = {in.stride, head_dim},
                            .key_strides = {in.stride, head_dim},
                            .out_strides = {at(out).stride, head_dim},
                            .heads = static_cast<int>(shape_.n_heads),
                            .head_dim = static_cast<int>(head_dim),
                            .scale = shape_.attention_scales[layer],
                            .sequences = batch_.sequences.data(),
                            .tiles = tiles_.data(),
                            .pages = batch_.pages.data(),
                            .layer_offset = layer * layer_values()};
    if (batch_.decoding && head_dim == kFastHeadDim) {
      return decode_attention(stream_, problem, std::ssize(batch_.sequences));
    }
    if (!batch_.pages.empty()) extend_caches(stream_, problem, batch_.rows);
    cuda::attention(stream_, problem, std::ssize(tiles_));
  }

  void linear_add(Buffer in, const Linear& linear, Buffer out) override {
    const auto& layer = static_cast<const DeviceLinear&>(linear);
    matmul(stream_, {at(in), layer.weight, layer.bias, at(out), Activation::none, true});
  }

  void keep_outputs(Buffer stream) override {
    const Index outputs = std::ssize(batch_.output_rows);
    if (outputs == at(stream).rows) return;
    const Matrix kept =
        reserve_matrix(stream_, arrays_.kept, outputs, shape_.emb_dim, DType::float32);
    gather_rows(stream_, at(stream), batch_.output_rows.data(), kept);
    at(stream) = kept;
    at(Buffer::mixed).rows = at(Buffer::hidden).rows = outputs;
    tiles_ = batch_.output_tiles;
  }

  void logits(Buffer stream, const Head& head, float* out) override {
    const auto& layer = static_cast<const DeviceLinear&>(head);
    const Index rows = at(stream).rows, columns = layer.weight.rows;
    float* shifts = layer.centre ? arrays_.shifts.reserve<float>(stream_, rows) : nullptr;
    const Matrix normed = normalize(at(stream), layer, shifts);
    const Index batch = round_up(ceil_div(kLogitsHeld, columns), kTile);
    for (Index first = 0; first < rows; first += batch) {
      const Index count = std::min(batch, rows - first);
      const Matrix held = reserve_matrix(stream_, arrays_.logits, count, columns, DType::float32);
      matmul(stream_, {.in = normed.slice(first, count),
                       .weight = layer.weight,
                       .bias = layer.bias,
                       .out = held,
                       .row_shifts = shifts ? shifts + first : nullptr});
      download_matrix(stream_, held, out + first * columns);
      check_interrupt();
    }
  }

  // Here and in pick(), a centred head's shift is left out: it moves all of a row's logits alike.
  void score(Buffer stream, const Head& head, std::span<const int> rows, const Token* targets,
             const bool* marked, TokenScore* out) override {
    const auto& layer = static_cast<const DeviceLinear&>(head);
    Matrix in = at(stream);
    if (const Index count = std::ssize(rows); count > in.rows) {
      in = reserve_matrix(stream_, arrays_.repeated, count, in.columns, in.dtype);
      gather_rows(stream_, at(stream), arrays_.scored_rows.assign(stream_, rows.data(), count), in);
    }
    scorer_.score(stream_, normalize(in, layer), layer.weight, layer.bias, targets, marked, out);
  }

  void pick(Buffer stream, const Head& head, const Sampling& sampling) override {
    const auto& layer = static_cast<const DeviceLinear&>(head);
    const Index rows = at(stream).rows;
    const Matrix held =
        reserve_matrix(stream_, arrays_.logits, rows, layer.weight.rows, DType::float32);
    norm_matmul(at(stream), layer, held, Activation::none);
    picked_ = arrays_.picked.reserve<Token>(stream_, kStepsAhead * std::max(rows, kSequences));
    cuda::pick(stream_, {held, sampling, batch_.sequences.data(), batch_.rows.data(), picked_});
  }

  std::span<const Token> run_steps(Index most, const Sampling& sampling,
                                   const std::function<void()>& step) override {
    if (most == 1) {
      step();
    } else {
      const Graph& graph = graph_for(stream_.record(step), sampling);
      for (Index i = 0; i < most; ++i) stream_.launch(graph);
    }
    tokens_.resize(most * batch_.sequences.size());
    stream_.download(tokens_.data(), picked_, tokens_.size() * sizeof(Token));
    return tokens_;
  }

  void read(Buffer buffer, float* out) override { download_matrix(stream_, at(buffer), out); }

  void write(Buffer stream, const float* values, Index rows) override {
    at(stream) = upload_matrix(stream_, arrays_.residual, contiguous(values, rows, shape_.emb_dim),
                               DType::float32);
  }

 private:
  struct Step {
    std::size_t sequences;
    Sampling sampling;
    Index moves;
    Graph graph;
  };

  Matrix& at(Buffer buffer) { return buffers_[static_cast<int>(buffer)]; }
  Index layer_values() const { return 2 * kPage * shape_.emb_dim; }

  Matrix normalize(const Matrix& in, const DeviceLinear& layer, float* shifts = nullptr) {
    const Matrix out = reserve_matrix(stream_, arrays_.normed, in.rows, in.columns, dtype_);
    layer_norm(stream_, {.in = in,
                         .norm = layer.norm.get(),
                         .out = out,
                         .centre = shifts ? layer.centre : nullptr,
                         .shifts = shifts});
    return out;
  }

  void norm_matmul(const Matrix& in, const DeviceLinear& layer, const Matrix& out,
                   Activation activation) {
    if (can_fuse_norm(in, dtype_)) {
      few_rows_matmul(stream_, {in, layer.weight, layer.bias, out, activation}, layer.norm.get());
    } else {
      matmul(stream_, {normalize(in, layer), layer.weight, layer.bias, out, activation});
    }
  }

  const Graph& graph_for(std::span<const Launch> launches, const Sampling& sampling) {
    const std::size_t sequences = batch_.sequences.size();
    std::erase_if(steps_, [this](const Step& step) { return step.moves != stream_.moves(); });
    for (const Step& step : steps_) {
      if (step.sequences == sequences && step.sampling == sampling) return step.graph;
    }
    if (steps_.size() == kGraphsKept) steps_.erase(steps_.begin());
    steps_.push_back({sequences, sampling, stream_.moves(), stream_.make_graph(launches)});
    return steps_.back().graph;
  }

  Stream stream_;
  Shape shape_;
  DType dtype_;
  Index page_bytes_;
  std::shared_ptr<PagePool> pool_;

  struct {
    Array batch, residual, kept, scored_rows, repeated, normed, qkv, mixed, hidden, shifts, logits,
        picked;
  } arrays_;
  Scorer scorer_;
  std::vector<Step> steps_;

  DeviceBatch batch_;
  std::span<const QueryTile> tiles_;
  std::array<Matrix, 4> buffers_;
  Token* picked_ = nullptr;
  std::vector<Token> tokens_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Shape& shape, DType dtype) {
  check_dtype(dtype);
  shape.check();
  return std::make_unique<CudaBackend>(shape, dtype);
}

}  // namespace gptkern::cuda

// The forward pass's calls, as kernels on one stream.
#include <algorithm>

#include "core/errors.h"
#include "core/model.h"
#include "cuda/device.h"
#include "cuda/pages.h"
#include "cuda/weights.h"
#include "cuda/workspace.h"

namespace gptkern::cuda {
namespace {

constexpr Index kBatchRows = 8192;  // the narrowest matmul then has 3 tiles a multiprocessor
constexpr Index kSequences = 256;
constexpr Index kStepsAhead = 16;       // the most that an end-of-text token can waste
constexpr Index kLogitsHeld = 1 << 26;  // on their way to the host
constexpr std::size_t kGraphsKept = 64;

const DeviceBatch& on_device(const Layout& layout) {
  return static_cast<const DeviceBatch&>(layout);
}
const DeviceLinear& on_device(const Linear& linear) {
  return static_cast<const DeviceLinear&>(linear);
}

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

  Shared<Linear> load_linear(const LinearView& view) override {
    return std::make_shared<DeviceLinear>(stream_, view, dtype_, false);
  }

  Shared<Head> load_head(const LinearView& view) override {
    return std::make_shared<DeviceLinear>(stream_, view, dtype_, dtype_ == DType::bfloat16);
  }

  Shared<Embedding> load_embedding(const MatrixView& tokens, const MatrixView& positions,
                                   const Head* tied) override {
    return std::make_shared<DeviceEmbedding>(stream_, tokens, positions,
                                             static_cast<const DeviceLinear*>(tied));
  }

  std::vector<float> read(const Linear& linear, Linear::Part part) override {
    const DeviceLinear& layer = on_device(linear);
    if (part == Linear::Part::weight) return download(layer.weight);
    const Norm& norm = layer.norm.get();
    const bool bias = part == Linear::Part::bias;
    const float* source = bias                               ? layer.bias
                          : part == Linear::Part::norm_scale ? norm.scale
                                                             : norm.shift;
    std::vector<float> values(bias ? layer.weight.rows : layer.weight.columns);
    stream_.download(values.data(), source, std::ssize(values) * Index{sizeof(float)});
    return values;
  }

  std::vector<float> read(const Embedding& embedding, Embedding::Part part) override {
    const Tables& tables = static_cast<const DeviceEmbedding&>(embedding).tables;
    return download(part == Embedding::Part::tokens ? tables.tokens : tables.positions);
  }

  std::unique_ptr<Workspace> make_workspace() override {
    return std::make_unique<CudaWorkspace>(stream_, shape_, dtype_);
  }

  std::vector<Page> make_pages(Index count) override { return pool_->take(count); }

  void copy_page(const Page& from, Index, const Page& to) override {
    cuda::copy_page(stream_, from.get(), to.get(), page_bytes_);
  }

  void read(const Activations& x, float* out) override {
    download_matrix(stream_, matrix_of(x), out);
  }

  void write(const float* values, const Activations& x) override {
    upload_into(stream_, matrix_of(x), contiguous(values, x.rows, x.columns));
  }

  void embed(const Layout& layout, const Embedding& embedding, const Activations& out) override {
    cuda::embed(stream_, static_cast<const DeviceEmbedding&>(embedding).tables,
                on_device(layout).rows.data(), matrix_of(out));
  }

  void norm_linear(const Activations& in, const Linear& linear, Activation activation,
                   const Activations& out) override {
    norm_matmul(matrix_of(in), on_device(linear), on_device(linear).norm.get(), activation,
                matrix_of(out));
  }

  void attention(const Layout& layout, Index layer, const Activations& qkv,
                 const Activations& out) override {
    const DeviceBatch& batch = on_device(layout);
    const auto tiles = out.rows < qkv.rows ? batch.output_tiles : batch.tiles;
    const Matrix in = matrix_of(qkv);
    const std::byte* queries = in.row<std::byte>(0);
    const Index part = shape_.emb_dim * size_of(dtype_), head_dim = shape_.head_dim();
    const Attention problem{.dtype = dtype_,
                            .q = queries,
                            .k = queries + part,
                            .v = queries + 2 * part,
                            .out = out.data,
                            .query_strides = {in.stride, head_dim},
                            .key_strides = {in.stride, head_dim},
                            .out_strides = {out.stride, head_dim},
                            .heads = static_cast<int>(shape_.n_heads),
                            .head_dim = static_cast<int>(head_dim),
                            .scale = shape_.attention_scales[layer],
                            .sequences = batch.sequences.data(),
                            .tiles = tiles.data(),
                            .pages = batch.pages.data(),
                            .layer_offset = layer * layer_values()};
    if (batch.decoding && head_dim == kFastHeadDim) {
      return decode_attention(stream_, problem, std::ssize(batch.sequences));
    }
    if (!batch.pages.empty()) extend_caches(stream_, problem, batch.rows);
    cuda::attention(stream_, problem, std::ssize(tiles));
  }

  void linear_add(const Activations& in, const Linear& linear, const Activations& out) override {
    const DeviceLinear& layer = on_device(linear);
    multiply({matrix_of(in), layer.weight, layer.bias, matrix_of(out), Activation::none, true});
  }

  void gather_outputs(const Layout& layout, const Activations& in,
                      const Activations& out) override {
    gather_rows(stream_, matrix_of(in), on_device(layout).output_rows.data(), matrix_of(out));
  }

  void final_norm(const Activations& in, const Head& head, const Activations& out) override {
    layer_norm(stream_,
               {.in = matrix_of(in), .norm = on_device(head).norm.get(), .out = matrix_of(out)});
  }

  void logits(const HeadInput& in, const Head& head, float* out) override {
    const DeviceLinear& layer = on_device(head);
    const Index rows = in.rows.rows, columns = layer.weight.rows;
    float* shifts = layer.centre ? arrays_.shifts.reserve<float>(stream_, rows) : nullptr;
    const Matrix normed = normalize(matrix_of(in.rows), norm_for(in, head), layer.centre, shifts);
    const Index batch = round_up(ceil_div(kLogitsHeld, columns), kTile);
    for (Index first = 0; first < rows; first += batch) {
      const Index count = std::min(batch, rows - first);
      const Matrix held = reserve_matrix(stream_, arrays_.logits, count, columns, DType::float32);
      multiply({.in = normed.slice(first, count),
                .weight = layer.weight,
                .bias = layer.bias,
                .out = held,
                .row_shifts = shifts ? shifts + first : nullptr});
      download_matrix(stream_, held, out + first * columns);
      check_interrupt();
    }
  }

  // A centred head's shift is left out: it moves all of a row's logits alike.
  void score(const HeadInput& in, const Head& head, std::span<const int> rows, const Token* targets,
             const bool* marked, TokenScore* out) override {
    const DeviceLinear& layer = on_device(head);
    Matrix x = matrix_of(in.rows);
    if (const Index count = std::ssize(rows); count > x.rows) {
      x = reserve_matrix(stream_, arrays_.repeated, count, x.columns, x.dtype);
      gather_rows(stream_, matrix_of(in.rows),
                  arrays_.scored_rows.assign(stream_, rows.data(), count), x);
    }
    scorer_.score(stream_, normalize(x, norm_for(in, head)), layer.weight, layer.bias, targets,
                  marked, out);
  }

  void pick(const Layout& layout, const HeadInput& in, const Head& head,
            const Adjustments& adjustments, const Sampling& sampling, Token* out) override {
    const Token* picked = launch_pick(on_device(layout), in, head, adjustments, sampling);
    stream_.download(out, picked, in.rows.rows * Index{sizeof(Token)});
  }

  // One graph holds a whole step, and the pick's kernel moves the batch on for the next.
  void run_ahead(const Weights& weights, const Batch& batch, Workspace& workspace,
                 const Sampling& sampling, Index steps, Token* out) override {
    const Token* picked = nullptr;
    const auto launches = stream_.record([&] {
      const auto [layout, in] = forward(*this, weights, batch, workspace);
      picked = launch_pick(on_device(layout), in, *weights.head, {}, sampling);
    });
    const Graph& graph = graph_for(launches, batch.segments.size(), sampling);
    for (Index step = 0; step < steps; ++step) stream_.launch(graph);
    stream_.download(out, picked, steps * batch.outputs * Index{sizeof(Token)});
  }

 private:
  struct Step {
    std::size_t sequences;
    Sampling sampling;
    Index moves;
    Graph graph;
  };

  Index layer_values() const { return 2 * kPage * shape_.emb_dim; }

  std::vector<float> download(const Matrix& matrix) {
    require(dtype_ == DType::float32, "only float32 weights can be read back");
    std::vector<float> values(matrix.rows * matrix.columns);
    download_matrix(stream_, matrix, values.data());
    return values;
  }

  static Norm norm_for(const HeadInput& in, const Head& head) {
    return in.normed ? Norm{} : on_device(head).norm.get();
  }

  Matrix normalize(const Matrix& in, const Norm& norm, const float* centre = nullptr,
                   float* shifts = nullptr) {
    const Matrix out = reserve_matrix(stream_, arrays_.normed, in.rows, in.columns, dtype_);
    layer_norm(stream_, {.in = in, .norm = norm, .out = out, .centre = centre, .shifts = shifts});
    return out;
  }

  void multiply(const Product& product) { matmul(stream_, product, arrays_.split_parts); }

  void norm_matmul(const Matrix& in, const DeviceLinear& layer, const Norm& norm,
                   Activation activation, const Matrix& out) {
    if (norm.scale && can_fuse_norm(in, dtype_)) {
      few_rows_matmul(stream_, {in, layer.weight, layer.bias, out, activation}, norm);
    } else {
      multiply({normalize(in, norm), layer.weight, layer.bias, out, activation});
    }
  }

  void apply(const Adjustments& adjustments, const Matrix& logits) {
    std::vector<RowAdjustment> list;
    for (int row = 0; row < logits.rows; ++row) {
      for (const Adjustment& one : adjustments.of_row(row)) list.push_back({row, one});
    }
    // With slack, since the list grows at every step, and to move an array stalls the device.
    auto* uploaded =
        arrays_.adjustments.reserve<RowAdjustment>(stream_, round_up(std::ssize(list), 1 << 14));
    stream_.upload(uploaded, list.data(), std::ssize(list) * Index{sizeof(RowAdjustment)});
    adjust(stream_, logits, uploaded, std::ssize(list));
  }

  // Returns where on the device the tokens will be.
  const Token* launch_pick(const DeviceBatch& batch, const HeadInput& in, const Head& head,
                           const Adjustments& adjustments, const Sampling& sampling) {
    const DeviceLinear& layer = on_device(head);
    const Index rows = in.rows.rows;
    const Matrix held =
        reserve_matrix(stream_, arrays_.logits, rows, layer.weight.rows, DType::float32);
    if (layer.centre) {
      // The shift counts: a penalty depends on a logit's own size, and an infinite shift makes NaN
      // of the logits that are infinite the other way.
      float* shifts = arrays_.shifts.reserve<float>(stream_, rows);
      const Matrix normed = normalize(matrix_of(in.rows), norm_for(in, head), layer.centre, shifts);
      multiply({.in = normed,
                .weight = layer.weight,
                .bias = layer.bias,
                .out = held,
                .row_shifts = shifts});
    } else {
      norm_matmul(matrix_of(in.rows), layer, norm_for(in, head), Activation::none, held);
    }
    if (!adjustments.all.empty()) apply(adjustments, held);
    Token* picked =
        arrays_.picked.reserve<Token>(stream_, kStepsAhead * std::max(rows, kSequences));
    cuda::pick(stream_, {held, sampling, batch.sequences.data(), batch.rows.data(), picked});
    return picked;
  }

  const Graph& graph_for(std::span<const Launch> launches, std::size_t sequences,
                         const Sampling& sampling) {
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
    Array split_parts, scored_rows, repeated, normed, shifts, logits, adjustments, picked;
  } arrays_;
  Scorer scorer_;
  std::vector<Step> steps_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Shape& shape, DType dtype) {
  check_dtype(dtype);
  shape.check();
  return std::make_unique<CudaBackend>(shape, dtype);
}

}  // namespace gptkern::cuda

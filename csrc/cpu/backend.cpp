// The forward pass's calls, on the CPU.
#include "cpu/attention.h"
#include "cpu/choice.h"
#include "cpu/device.h"
#include "cpu/head.h"
#include "cpu/picker.h"

namespace gptkern::cpu {
namespace {

// Past this, more rows make the matmul no faster, and only push activations out of the caches.
constexpr Index kBatchRows = 768;
constexpr Index kSequences = 48;
constexpr Index kCacheBytes = Index{2} << 30;
// Enough for GPT-2 large. Memory is what limits larger models, so they get no second copy.
constexpr double kMostRoughBytes = 1e9;

const CpuLayout& on_cpu(const Layout& layout) { return static_cast<const CpuLayout&>(layout); }

class CpuBackend : public Backend {
 public:
  CpuBackend(const Shape& shape, DType dtype, int threads)
      : shape_(shape),
        dtype_(dtype),
        executor_(threads),
        // Keys and values are int16 where that is far finer than the products around them.
        page_layout_(shape.n_layers() * shape.n_heads, shape.head_dim(),
                     dtype == DType::bfloat16 || dtype == DType::int8),
        page_pool_(std::make_shared<PagePool>(page_layout_.bytes())),
        attention_(shape, page_layout_) {}

  Capacity capacity() const override {
    return {kBatchRows, kSequences, kCacheBytes * kPagePositions / page_layout_.bytes(), 1};
  }

  Shared<Linear> load_linear(const LinearView& view) override {
    auto linear = std::make_shared<CpuLinear>();
    linear->matrix = pack(view.weight, {dtype_, view.bias, view.norm});
    return linear;
  }

  Shared<Head> load_head(const LinearView& view) override {
    auto head = std::make_shared<CpuHead>();
    head->matrix = pack(view.weight, {dtype_, view.bias, view.norm, dtype_ != DType::float32});
    if (dtype_ == DType::int8) {
      head->shift_in_bias.assign(view.norm.shift, view.norm.shift + shape_.emb_dim);
    }
    return head;
  }

  Shared<Embedding> load_embedding(const MatrixView& tokens, const MatrixView& positions,
                                   const Head* tied) override {
    auto embedding = std::make_shared<CpuEmbedding>();
    if (tied && dtype_ != DType::int8) {
      embedding->tokens = static_cast<const CpuHead*>(tied)->matrix;
    } else if (dtype_ == DType::float32) {
      embedding->tokens = pack(tokens.transposed(), {});
    } else {
      const DType dtype = dtype_ == DType::int8 ? DType::bfloat16 : dtype_;
      embedding->tokens = pack(tokens.transposed(), {.dtype = dtype, .centre = true});
    }
    embedding->positions.resize(positions.rows * positions.columns);
    positions.copy_to(embedding->positions.data());
    return embedding;
  }

  std::vector<float> read(const Linear& linear, Linear::Part part) override {
    const PackedMatrix& matrix = matrix_of(linear);
    if (part == Linear::Part::weight) return columns_of(matrix);
    if (part == Linear::Part::bias) {
      require(matrix.bias(), "there is no such bias");
      return {matrix.bias(), matrix.bias() + matrix.columns()};
    }
    const NormView& norm = matrix.weights().norm;
    const float* values = part == Linear::Part::norm_scale ? norm.scale : norm.shift;
    return {values, values + matrix.weights().channels};
  }

  std::vector<float> read(const Embedding& embedding, Embedding::Part part) override {
    const auto& tables = static_cast<const CpuEmbedding&>(embedding);
    return part == Embedding::Part::tokens ? columns_of(*tables.tokens) : tables.positions;
  }

  // The layers in int8, and the head's screen.
  Shared<Weights> rough_copy(const Weights& weights) override {
    const Index width = shape_.emb_dim, hidden = shape_.hidden_dim;
    const double bytes = double(shape_.n_layers()) * double(width) * double(4 * width + 2 * hidden);
    if (dtype_ == DType::int8 || bytes > kMostRoughBytes || hidden > kMaxInt8Channels)
      return nullptr;
    auto rough = std::make_shared<Weights>(weights);
    for (Layer& layer : rough->layers) {
      for (auto* linear : {&layer.qkv, &layer.attention_out, &layer.expand, &layer.contract}) {
        const PackedMatrix& matrix = matrix_of(**linear);
        auto copy = std::make_shared<CpuLinear>();
        copy->matrix = pack(matrix, {DType::int8, matrix.bias(), matrix.weights().norm});
        *linear = copy;
      }
    }
    auto head = std::make_shared<CpuHead>(with_screen(*weights.head, 1));
    head->estimates_only = head->screen != nullptr;
    rough->head = head;
    return rough;
  }

  std::unique_ptr<Workspace> make_workspace() override {
    return std::make_unique<CpuWorkspace>(shape_);
  }

  std::vector<Page> make_pages(Index count) override {
    std::vector<Page> pages(count);
    for (Page& page : pages) page = page_pool_->take();
    return pages;
  }

  void copy_page(const Page& from, Index positions, const Page& to) override {
    page_layout_.copy(executor_, from.get(), positions, to.get());
  }

  void read(const Activations& x, float* out) override {
    for (Index row = 0; row < x.rows; ++row) {
      std::copy_n(rows_of(x)[row], x.columns, out + row * x.columns);
    }
  }

  void write(const float* values, const Activations& x) override {
    for (Index row = 0; row < x.rows; ++row) {
      std::copy_n(values + row * x.columns, x.columns, rows_of(x)[row]);
    }
  }

  void embed(const Layout& layout, const Embedding& embedding, const Activations& out) override {
    const auto& tables = static_cast<const CpuEmbedding&>(embedding);
    const Rows x = rows_of(out);
    // A column has a cache line for each value, so it costs as much as a row 16 times as wide.
    executor_.for_rows(x.count, 16 * out.columns, 0, [&](Index row, float*) {
      tables.tokens->read_column(on_cpu(layout).batch->tokens[row], x[row]);
      const float* position = &tables.positions[on_cpu(layout).positions[row] * out.columns];
      std::transform(position, position + out.columns, x[row], x[row], std::plus{});
    });
  }

  void norm_linear(const Activations& in, const Linear& linear, Activation activation,
                   const Activations& out) override {
    product_.prepare(executor_, rows_of(in), matrix_of(linear));
    multiply(rows_of(out), activation, false);
  }

  void attention(const Layout& layout, Index layer, const Activations& qkv,
                 const Activations& out) override {
    attention_.run(executor_, on_cpu(layout), layer, rows_of(qkv), rows_of(out));
  }

  void linear_add(const Activations& in, const Linear& linear, const Activations& out) override {
    product_.prepare(executor_, rows_of(in), matrix_of(linear));
    multiply(rows_of(out), Activation::none, true);
  }

  void gather_outputs(const Layout& layout, const Activations& in,
                      const Activations& out) override {
    Index row = 0;
    for (const Segment& segment : on_cpu(layout).batch->segments) {
      const Index first = segment.first_row + segment.rows - segment.outputs;
      std::copy_n(rows_of(in)[first], segment.outputs * in.stride, rows_of(out)[row]);
      row += segment.outputs;
    }
  }

  void final_norm(const Activations& in, const Head& head, const Activations& out) override {
    const auto& shift = static_cast<const CpuHead&>(head).shift_in_bias;
    NormView norm = matrix_of(head).weights().norm;
    if (!shift.empty()) norm.shift = shift.data();
    normalise(rows_of(in), norm, rows_of(out));
  }

  void logits(const HeadInput& in, const Head& head, float* out) override {
    prepare_for_head(in, head);
    multiply({out, in.rows.rows, matrix_of(head).columns()}, Activation::none, false);
  }

  void score(const HeadInput& in, const Head& head, std::span<const int> rows, const Token* targets,
             const bool* marked, TokenScore* out) override {
    prepare_for_head(in, head);
    scorer_.score(executor_, product_, rows, targets, marked, out);
  }

  void pick(const Layout& layout, const HeadInput& in, const Head& head,
            const Adjustments& adjustments, const Sampling& sampling, Token* out) override {
    picker_.pick(executor_, *on_cpu(layout).batch, head_operand(in, head),
                 with_screen(head, logits_needed(sampling)), adjustments, sampling, out);
  }

  Index screened_picks() const override { return picker_.screened_picks(); }

 private:
  template <class Matrix>
  Shared<PackedMatrix> pack(const Matrix& matrix, const PackOptions& options) {
    return std::make_shared<PackedMatrix>(executor_, arena_, panels_of(matrix), options);
  }

  std::vector<float> columns_of(const PackedMatrix& matrix) {
    require(dtype_ == DType::float32, "only float32 weights can be read back");
    const Index channels = matrix.weights().channels;
    std::vector<float> values(matrix.columns() * channels);
    executor_.for_rows(matrix.columns(), channels, 0, [&](Index column, float*) {
      matrix.read_column(column, &values[column * channels]);
    });
    return values;
  }

  // Makes the head's screen first, if that helps to find its `needed` largest logits.
  const CpuHead& with_screen(const Head& head, Index needed) {
    const auto& own = static_cast<const CpuHead&>(head);
    if (!own.screen && !own.no_room_for_screen && Screen::suits(*own.matrix, needed)) {
      try {
        own.screen = std::make_shared<Screen>(executor_, arena_, *own.matrix);
      } catch (const std::bad_alloc&) {
        own.no_room_for_screen = true;  // the full head gives the same tokens
      }
    }
    return own;
  }

  void multiply(Rows out, Activation activation, bool add) {
    const PackedMatrix& matrix = product_.matrix();
    product_.multiply(executor_,
                      {out.data, out.stride, matrix.columns(), matrix.bias(), activation, add});
  }

  void normalise(ConstRows in, const NormView& norm, Rows out) {
    executor_.for_rows(in.count, shape_.emb_dim, 0, [&](Index row, float*) {
      executor_.kernels.layer_norm(in[row], nullptr, shape_.emb_dim, norm, out[row], nullptr);
    });
  }

  // What the head's matrix is multiplied by.
  ConstRows head_operand(const HeadInput& in, const Head& head) {
    const auto& shift = static_cast<const CpuHead&>(head).shift_in_bias;
    const ConstRows x = rows_of(in.rows);
    if (in.normed && shift.empty()) return x;
    const Rows operand{head_operand_.reserve(x.count * x.stride), x.count, x.stride};
    if (!in.normed) normalise(x, matrix_of(head).weights().norm, operand);
    for (Index row = 0; in.normed && row < x.count; ++row) {
      std::transform(x[row], x[row] + shift.size(), shift.begin(), operand[row], std::minus{});
    }
    return operand;
  }

  void prepare_for_head(const HeadInput& in, const Head& head) {
    const ConstRows x = in.normed ? head_operand(in, head) : ConstRows(rows_of(in.rows));
    product_.prepare(executor_, x, matrix_of(head), in.normed);
  }

  Shape shape_;
  DType dtype_;
  Executor executor_;
  Arena arena_;
  PageLayout page_layout_;
  std::shared_ptr<PagePool> page_pool_;

  // Working memory, which holds nothing from one call to the next.
  BatchAttention attention_;
  Product product_;
  Scorer scorer_;
  Picker picker_;
  Scratch<float> head_operand_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Shape& shape, DType dtype, int threads) {
  return std::make_unique<CpuBackend>(shape, dtype, threads);
}

}  // namespace gptkern::cpu

// The forward pass's calls, on the CPU.
#include <array>
#include <cstring>

#include "cpu/attention.h"
#include "cpu/choice.h"
#include "cpu/device.h"
#include "cpu/head.h"
#include "cpu/screen.h"

namespace gptkern::cpu {
namespace {

// Past this, more rows make the matmul no faster, and only push activations out of the caches.
constexpr Index kBatchRows = 768;
constexpr Index kSequences = 48;
constexpr Index kCacheBytes = Index{2} << 30;
// Enough for GPT-2 large. Memory is what limits larger models, so they get no second copy.
constexpr double kMostDraftBytes = 1e9;

using SharedMatrix = std::shared_ptr<const PackedMatrix>;

struct CpuLinear : Linear {
  SharedMatrix matrix;
};

struct CpuHead : Head {
  SharedMatrix matrix;
  // Made when a token is first picked, so that scoring pays neither its time nor its memory.
  mutable std::unique_ptr<Screen> screen;
  mutable bool no_room_for_screen = false;
};

struct CpuEmbedding : Embedding {
  SharedMatrix tokens;  // a column for each; the head's own matrix, if that is tied and has 16 bits
  std::vector<float> positions;
};

const PackedMatrix& matrix_of(const Linear& linear) {
  return *static_cast<const CpuLinear&>(linear).matrix;
}

const PackedMatrix& matrix_of(const Head& head) {
  return *static_cast<const CpuHead&>(head).matrix;
}

class CpuBackend : public Backend {
 public:
  CpuBackend(const Shape& shape, DType dtype, int threads)
      : shape_(shape), dtype_(dtype), team_(threads), attention_(shape, dtype) {}

  Capacity capacity() const override {
    return {kBatchRows, kSequences, kCacheBytes / attention_.bytes_per_position(), 1, drafts()};
  }

  std::unique_ptr<Linear> load_linear(const LinearView& view) override {
    auto linear = std::make_unique<CpuLinear>();
    linear->matrix = pack(view.weight, {dtype_, view.bias, view.norm});
    return linear;
  }

  std::unique_ptr<Head> load_head(const LinearView& view) override {
    auto head = std::make_unique<CpuHead>();
    head->matrix = pack(view.weight, {dtype_, view.bias, view.norm, dtype_ != DType::float32});
    return head;
  }

  std::unique_ptr<Embedding> load_embedding(const MatrixView& tokens, const MatrixView& positions,
                                            const Head* tied) override {
    auto embedding = std::make_unique<CpuEmbedding>();
    if (tied && dtype_ != DType::int8) {
      embedding->tokens = static_cast<const CpuHead*>(tied)->matrix;
    } else if (dtype_ == DType::float32) {
      embedding->tokens = pack(tokens.transposed(), {});
    } else {
      embedding->tokens = pack(tokens.transposed(), {.dtype = DType::bfloat16, .centre = true});
    }
    embedding->positions.resize(positions.rows * positions.columns);
    positions.copy_to(embedding->positions.data());
    return embedding;
  }

  std::unique_ptr<Linear> load_draft(const Linear& linear) override {
    const PackedMatrix& matrix = matrix_of(linear);
    auto draft = std::make_unique<CpuLinear>();
    draft->matrix = pack(matrix, {DType::int8, matrix.bias(), matrix.weights().norm});
    return draft;
  }

  void load_draft(const Head& head) override { screen_for(head, 1); }

  std::unique_ptr<Cache> make_cache(Index positions) override {
    return attention_.make_cache(positions);
  }

  void begin(const Batch& batch) override {
    batch_ = &batch;
    rows_ = batch.rows();
    outputs_only_ = false;
    positions_.clear();
    for (const Sequence& sequence : batch.sequences) {
      for (Index row = 0; row < sequence.rows; ++row) positions_.push_back(sequence.start + row);
    }
  }

  void embed(const Embedding& embedding, Buffer out) override {
    const auto& tables = static_cast<const CpuEmbedding&>(embedding);
    const Index width = shape_.emb_dim;
    const Rows x = fresh(out);
    // A column has a cache line for each value, so it costs as much as a row 16 times as wide.
    team_.for_rows(rows_, 16 * width, 0, [&](Index row, float*) {
      tables.tokens->read_column(batch_->tokens[row], x[row]);
      const float* position = &tables.positions[positions_[row] * width];
      std::transform(position, position + width, x[row], x[row], std::plus{});
    });
  }

  void norm_linear(Buffer in, const Linear& linear, Buffer out, Activation activation) override {
    multiply(in, matrix_of(linear), fresh(out), activation, false);
  }

  void attention(Buffer qkv, Index layer, Buffer out) override {
    attention_.run(team_, *batch_, outputs_only_, layer, view(qkv), fresh(out));
  }

  void linear_add(Buffer in, const Linear& linear, Buffer out) override {
    multiply(in, matrix_of(linear), view(out), Activation::none, true);
  }

  void keep_outputs(Buffer stream) override {
    const Rows x = view(stream);
    rows_ = 0;
    outputs_only_ = true;
    for (const Sequence& sequence : batch_->sequences) {
      const Index first = sequence.first_row + sequence.rows - sequence.outputs;
      std::memmove(x[rows_], x[first], sequence.outputs * x.stride * sizeof(float));
      rows_ += sequence.outputs;
    }
  }

  void logits(Buffer stream, const Head& head, float* out) override {
    const PackedMatrix& matrix = matrix_of(head);
    multiply(stream, matrix, {out, rows_, matrix.columns()}, Activation::none, false);
  }

  void score(Buffer stream, const Head& head, std::span<const int> rows, const Token* targets,
             const bool* marked, TokenScore* out) override {
    product_.prepare(team_, view(stream), matrix_of(head));
    scorer_.score(team_, product_, rows, targets, marked, out);
  }

  void pick(Buffer stream, const Head& head, const Sampling& sampling) override {
    const PackedMatrix& matrix = matrix_of(head);
    const Index stride = matrix.panels() * kPanelColumns, needed = logits_needed(sampling);
    const Rows logits{logits_.reserve(rows_ * stride), rows_, stride};
    Screen* screen = screen_for(head, needed);
    if (screen && batch_->draft) {
      screen->estimate(team_, view(stream), sampling.choices, &logits);
    } else {
      product_.prepare(team_, view(stream), matrix);
      if (!screen ||
          !screen->find_largest(team_, view(stream), product_, sampling.choices, needed, logits)) {
        product_.store(team_, {logits.data, stride, matrix.columns(), matrix.bias()});
      }
    }
    races_.clear();
    for (const Sequence& sequence : batch_->sequences) {
      for (Index i = 0; i < sequence.outputs; ++i)
        races_.emplace_back(sequence.seed, sequence.generated + i);
    }
    picked_.resize(rows_);
    team_.run(rows_, kChoiceScratch * sampling.choices, [&](Index row, float* scratch) {
      picked_[row] = choose_token(team_.kernels, logits[row], sampling, races_[row], scratch);
    });
  }

  std::span<const Token> run_steps(Index, const Sampling&,
                                   const std::function<void()>& step) override {
    step();
    return picked_;
  }

  void read(Buffer buffer, float* out) override {
    const Rows x = view(buffer);
    const Index width = width_of(buffer);
    for (Index row = 0; row < rows_; ++row) std::copy_n(x[row], width, out + row * width);
  }

  void write(Buffer stream, const float* values, Index rows) override {
    rows_ = rows;
    const Rows x = fresh(stream);
    const Index width = width_of(stream);
    for (Index row = 0; row < rows; ++row) std::copy_n(values + row * width, width, x[row]);
  }

 private:
  bool drafts() const {
    const Index width = shape_.emb_dim, hidden = shape_.hidden_dim;
    const double bytes = double(shape_.n_layers()) * double(width) * double(4 * width + 2 * hidden);
    return dtype_ != DType::int8 && bytes <= kMostDraftBytes && hidden <= kMaxInt8Channels;
  }

  // Makes the head's screen if that helps to find its `needed` largest logits. Null if it has none.
  Screen* screen_for(const Head& head, Index needed) {
    const auto& held = static_cast<const CpuHead&>(head);
    if (!held.screen && !held.no_room_for_screen && Screen::suits(*held.matrix, needed)) {
      try {
        held.screen = std::make_unique<Screen>(team_, arena_, *held.matrix);
      } catch (const std::bad_alloc&) {
        held.no_room_for_screen = true;  // the full head gives the same tokens
      }
    }
    return held.screen.get();
  }

  template <class Matrix>
  SharedMatrix pack(const Matrix& matrix, const PackOptions& options) {
    return std::make_shared<PackedMatrix>(team_, arena_, panels_of(matrix), options);
  }

  void multiply(Buffer in, const PackedMatrix& matrix, Rows out, Activation activation, bool add) {
    product_.prepare(team_, view(in), matrix);
    product_.store(team_, {out.data, out.stride, matrix.columns(), matrix.bias(), activation, add});
  }

  Index width_of(Buffer buffer) const {
    if (buffer == Buffer::hidden) return shape_.hidden_dim;
    return buffer == Buffer::qkv ? 3 * shape_.emb_dim : shape_.emb_dim;
  }

  // An odd number of cache lines, so that a tile's rows do not all fall in one set.
  Index stride_of(Buffer buffer) const { return round_up(width_of(buffer), 32) + 16; }

  Rows view(Buffer buffer) const {
    return {buffers_[static_cast<int>(buffer)].data(), rows_, stride_of(buffer)};
  }

  // A buffer that is about to be overwritten.
  Rows fresh(Buffer buffer) {
    buffers_[static_cast<int>(buffer)].reserve(rows_ * stride_of(buffer));
    return view(buffer);
  }

  Shape shape_;
  DType dtype_;
  Team team_;
  Arena arena_;
  BatchAttention attention_;
  Product product_;
  Scorer scorer_;
  std::array<Scratch<float>, 4> buffers_;
  Scratch<float> logits_;

  const Batch* batch_ = nullptr;
  Index rows_ = 0;
  bool outputs_only_ = false;
  std::vector<Index> positions_;
  std::vector<Race> races_;
  std::vector<Token> picked_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Shape& shape, DType dtype, int threads) {
  return std::make_unique<CpuBackend>(shape, dtype, threads);
}

}  // namespace gptkern::cpu

#include "core/gradients.h"

#include <mutex>

#include "core/errors.h"
#include "core/training/backward.h"

namespace gptkern {
namespace {

// A short text's tape stays for the next call, since fresh memory would cost a tenth of its time.
constexpr Index kLongestKeptTape = 128;

// The way there has the bits of inference's.
class PackedPass final : public TapedPass {
 public:
  using TapedPass::TapedPass;

  void embed(const Embedding& embedding, const Matrix& out) override {
    Buffer layout;
    device.embed(device.lay_out(batch, layout), embedding, out);
  }

  void norm_linear(const Matrix& in, const Linear& linear, Activation activation,
                   const Matrix& out) override {
    device.linear(in, linear, {}, activation, out);
  }

  void norm_linear_backward(const Matrix& d_out, const Matrix& in, const Linear& linear,
                            const Matrix& d_in) override {
    if (!d_in) return;
    const Matrix d_normed = tape.gradient(Slot::normed, in.rows);
    device.linear_backward(d_out, linear, d_normed);
    device.layer_norm_backward(d_normed, in, device.norm_of(linear), added_to(d_in), {}, {});
  }

  void linear_add(const Matrix& in, const Linear& linear, const Matrix& out) override {
    device.linear(in, linear, {}, Activation::none, added_to(out));
  }

  void linear_add_backward(const Matrix& d_out, const Matrix&, const Linear& linear,
                           const Matrix& d_in) override {
    device.linear_backward(d_out, linear, d_in);
  }

  HeadInput final_norm(const Matrix& in, const Head& head, const PassHooks& hook) override {
    final_norm_input_ = in;
    const Matrix normed = at(Slot::normed, 0, in.rows);
    device.final_norm(in, head, normed);
    hook({HookSite::final_norm}, 0, normed);
    return {normed, true};
  }

  void final_norm_backward(const Matrix& d, const Head& head) override {
    device.layer_norm_backward(d, final_norm_input_, device.norm_of(head), d, {}, {});
  }
};

// A model's hooks, which may be null, and a note of the last site that they changed.
class NotedHooks final : public Hooks {
 public:
  explicit NotedHooks(const Hooks* hooks) : hooks_(hooks) {}

  bool watches(HookSite site, Index layer) const override {
    return hooks_ && hooks_->watches(site, layer);
  }

  bool visit(HookSite site, Index layer, const HookedRows& rows) const override {
    const bool changed = hooks_->visit(site, layer, rows);
    if (changed) last_changed = {site, layer};
    return changed;
  }

  mutable std::optional<SiteOfLayer> last_changed;

 private:
  const Hooks* hooks_;
};

// The number of layers, if they watch only the final norm.
Index first_watched_layer(const Hooks& hooks, Index n_layers) {
  for (Index layer = 0; layer < n_layers; ++layer) {
    for (int site = 0; HookSite(site) != HookSite::final_norm; ++site) {
      if (hooks.watches(HookSite(site), layer)) return layer;
    }
  }
  return n_layers;
}

// Leaves the model as inference expects it, however the call ends.
struct Tidying {
  ~Tidying() {
    model.device().flush_subnormals(false);
    if (tokens > kLongestKeptTape) model.tape().reset();
  }

  const Model& model;
  Index tokens;
};

}  // namespace

std::optional<SiteOfLayer> show_gradients(const Model& model, std::span<const Token> ids,
                                          const Matrix& d_logits, const Hooks& readers) {
  const Shape& shape = model.shape();
  shape.check_rows({&ids, 1});
  require(d_logits.rows >= 1 && d_logits.rows <= std::ssize(ids), "d_logits does not fit the ids");
  Batch batch;
  batch.add(ids, {.outputs = d_logits.rows});

  const std::lock_guard lock(model.turn());
  const Tidying tidying{model, batch.rows()};
  Device& device = model.device();
  Tape& tape = model.tape() ? *model.tape() : model.tape().emplace(device, shape);
  tape.keep_from(first_watched_layer(readers, shape.n_layers()));
  PackedPass pass(device, batch, shape, tape);
  const NotedHooks hooks(model.hooks());
  forward(pass, model.weights(), &hooks);

  device.flush_subnormals(true);
  const Matrix d_outputs = tape.gradient(Slot::outputs, d_logits.rows);
  device.linear_backward(d_logits, model.head(), d_outputs);
  backward(pass, model.weights(), d_outputs, &readers);
  return hooks.last_changed;
}

}  // namespace gptkern

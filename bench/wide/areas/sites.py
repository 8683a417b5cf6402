"""Reading the sites inside fused calls, of one row of ids or of many."""

from contextlib import ExitStack
from functools import partial

from bench.wide import Call, Case, rows


@rows("every pattern of {} tokens", 4, 256, against="transformers")
def patterns(case: Case, tokens: int) -> Call:
    ids, model = case.ids(tokens), case.model
    if case.ours:
        read = partial(model.activations, ids, "*.pattern")
        return lambda: [pattern.swapaxes(0, 1) for pattern in read().values()]
    import torch

    from bench.runtimes.transformers import tune

    model = tune(type(model).from_pretrained(case.source, attn_implementation="eager")).transformer
    trace = partial(model, use_cache=False, output_attentions=True)
    return case.inferring(lambda: trace(torch.tensor([ids])).attentions)


@rows("every mlp_pre of {} rows of 15 tokens", 2, 32, against="transformers")
def units(case: Case, count: int) -> Call:
    ids, model = [case.ids(15) for _ in range(count)], case.model
    if case.ours:
        return lambda: list(model.activations(ids, "*.mlp_pre").values())
    import torch

    def theirs() -> list[torch.Tensor]:
        seen: list[torch.Tensor] = []
        with ExitStack() as hooks:
            for block in model.transformer.h:
                hooks.enter_context(
                    block.mlp.c_fc.register_forward_hook(lambda _, given, x: seen.append(x))
                )
            model.transformer(torch.tensor(ids), use_cache=False)
        return seen

    return case.inferring(theirs)

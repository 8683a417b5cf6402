"""A closer look at generation: drift, late positions, long queues and drafting."""

from dataclasses import replace
from functools import partial
from statistics import harmonic_mean, mean, median

from bench import jobs, roof, targets
from bench.harness import USUAL, Harness, rate_of, subcommand
from bench.runtimes import TokenRows, drafts
from bench.runtimes.gptkern import Gptkern
from bench.tables import RATIO, SHARE, Figure, Row
from bench.timing import Contestant, seconds_of
from gptkern import Config

LATE_PROMPT, LATE_TOKENS = 980, 40  # centred on position 1,000
MANY, FULL_BATCH, SHORT_PROMPT, SHORT_REPLY = 1000, 64, 4, 12
STOPS = [",", "."]


def _beside_probe(harness: Harness, decode: Contestant, dtype: str, number: int) -> list[float]:
    """Tokens a second, and their share of the roof."""
    job, rate = harness.jobs["decode"], decode(number)
    harness.probe.measure(harness.threads)
    around = mean(harness.probe.bandwidths[harness.threads][-2:])
    limits = replace(harness.probe.limits(harness.threads), bandwidth=around)
    return [rate, rate * limits.seconds(job.passes, dtype) / job.tokens]


@subcommand(*USUAL)
def drift(harness: Harness) -> None:
    """Decoding against the bandwidth just before and after it.

    Where bandwidth drifts, the best of many short probes is one that no long job ever meets.
    """
    decoders = {
        d: rate_of(harness.worker(f"gptkern:{d}"), harness.jobs["decode"]) for d in harness.dtypes
    }
    found = harness.take_turns(
        {d: partial(_beside_probe, harness, decode, d) for d, decode in decoders.items()}
    )
    rows = []
    for dtype in harness.dtypes:
        rate, share = map(median, zip(*found.rounds[dtype], strict=True))
        target = targets.ROOF_SHARE["decode"].get(dtype)
        rows.append(
            {"Type": dtype, "Tokens/s": Figure(rate), "Share of roof": Figure(share, SHARE, target)}
        )
    harness.report.table("Decoding, against the probes just before and after it", rows)


def _late_rate(runtime: Gptkern, ids: list[int]) -> float:
    """Streams, so that the clock can start once the long prompt has been read."""
    prompt = runtime.model.tokenizer.decode(ids[:LATE_PROMPT])
    pieces = runtime.model.stream(prompt, LATE_TOKENS, stop_at_eos=False)
    already = len(runtime.model.tokenizer.encode(next(pieces)))  # A character can span tokens.
    return (LATE_TOKENS - already) / seconds_of(lambda: list(pieces))


@subcommand(*USUAL)
def position(harness: Harness) -> None:
    """Decoding around position 1,000, against decoding from the start."""
    decode = harness.jobs["decode"]
    passes = roof.generation(harness.config, 1, LATE_PROMPT, LATE_TOKENS)[1:]
    rows: list[Row] = []
    for dtype in harness.dtypes:
        worker = harness.worker(f"gptkern:{dtype}")
        late_rate = partial(worker.call, _late_rate)
        found = harness.take_turns(
            {
                "early": rate_of(worker, decode),
                "late": lambda n, rate=late_rate: rate(harness.ids[n % LATE_TOKENS :]),
            },
            probe=[harness.threads],
        )
        early, late = found.median("early"), found.median("late")
        early_share = early / harness.roof_rate(decode, dtype)
        late_share = late / harness.roof_rate(jobs.Job("generate", [], len(passes), passes), dtype)
        rows.append(
            {
                "Type": dtype,
                "Tokens/s at the start": Figure(early),
                "Share of roof": Figure(early_share, SHARE),
                "Tokens/s at 1,000": Figure(late),
                "Share of roof there": Figure(
                    late_share, SHARE, early_share - targets.LATE_SHARE_LOSS
                ),
            }
        )
    harness.report.table("Decoding at position 1,000", rows)


def _flops(config: Config, prompt: int, new_tokens: int) -> float:
    passes = roof.generation(config, 1, prompt, new_tokens)
    return sum(step.matmul_flops + step.attention_flops for step in passes)


def _queue_rates(runtime: Gptkern, prompts: TokenRows) -> tuple[float, float]:
    """Useful operations a second when rows end together, and when each ends at its first stop."""
    model, replies = runtime.model, []
    texts = [model.tokenizer.decode(row) for row in prompts]
    prompts = [model.tokenizer.encode(text) for text in texts]

    def rate(lengths: list[int], seconds: float) -> float:
        rows = zip(prompts, lengths, strict=True)
        return sum(_flops(model.config, len(prompt), length) for prompt, length in rows) / seconds

    def length_to_stop(reply: list[int]) -> int:
        pieces = enumerate((model.tokenizer.decode([token]) for token in reply), 1)
        return next((n for n, piece in pieces if any(s in piece for s in STOPS)), len(reply))

    even = seconds_of(lambda: replies.extend(runtime.generate(prompts, SHORT_REPLY)))
    ragged = seconds_of(lambda: model.generate(texts, SHORT_REPLY, stop=STOPS, stop_at_eos=False))
    return rate(list(map(len, replies)), even), rate(list(map(length_to_stop, replies)), ragged)


@subcommand(*USUAL)
def many_prompts(harness: Harness) -> None:
    """A queue of 1,000 short prompts, against a full batch.

    A long run averages over the machine's drift, so it is set against the batch's mean.
    """
    prompts = [harness.ids[at : at + SHORT_PROMPT] for at in range(MANY)]
    batch = jobs.generating(harness.config, prompts[:FULL_BATCH], SHORT_REPLY)
    flops_a_token = _flops(harness.config, SHORT_PROMPT, SHORT_REPLY) / SHORT_REPLY
    rows: list[Row] = []
    for dtype in harness.dtypes:
        worker = harness.worker(f"gptkern:{dtype}")
        batches = {"batch": rate_of(worker, batch)}
        before = harness.take_turns(batches)
        queued = worker.call(_queue_rates, prompts)
        after = harness.take_turns(batches, warm_up=False)
        full = harmonic_mean(before.rounds["batch"] + after.rounds["batch"])
        even, ragged = (rate / flops_a_token / full for rate in queued)
        rows.append(
            {
                "Type": dtype,
                f"Tokens/s in a batch of {FULL_BATCH}": Figure(full),
                "1,000 of one length": Figure(even, SHARE, targets.MANY_PROMPTS),
                "1,000 that stop unevenly": Figure(ragged, SHARE, targets.MANY_PROMPTS),
            }
        )
    harness.report.table("A queue of prompts, against a full batch", rows)


@subcommand(*USUAL)
def drafting(harness: Harness) -> None:
    """Decoding with and without drafts."""
    rows = []
    picks = {"greedy": {}, "top_k=50": {"temperature": 1, "top_k": 50, "seed": 0}}
    for dtype in (name for name in harness.dtypes if drafts(f"gptkern:{name}")):
        worker = harness.worker(f"gptkern:{dtype}")
        for name, choices in picks.items():
            found = harness.take_turns(
                {
                    job: rate_of(worker, replace(harness.jobs[job], options=choices))
                    for job in ("undrafted", "decode")
                }
            )
            gains = found.ratios("decode", "undrafted")
            rows.append(
                {
                    "Type": dtype,
                    "Picks": name,
                    "Tokens/s without": Figure(found.median("undrafted")),
                    "Tokens/s with": Figure(found.median("decode")),
                    "Median gain": Figure(median(gains), RATIO),
                    "Least gain": Figure(min(gains), RATIO),
                }
            )
    harness.report.table("Decoding with and without drafts", rows)

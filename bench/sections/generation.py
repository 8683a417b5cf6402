"""A closer look at generation: drift, late positions, long queues, drafting and sampling."""

from dataclasses import replace
from operator import truediv
from statistics import harmonic_mean, mean, median

from bench import jobs, roof, targets
from bench.report import RATIO, SHARE, Figure, Row
from bench.runtimes import Rows, drafts
from bench.runtimes.gptkern import Gptkern
from bench.session import Session
from bench.timing import seconds_of
from gptkern import Config

LATE_PROMPT, LATE_TOKENS = 980, 40  # centred on position 1,000
MANY, FULL_BATCH, SHORT_PROMPT, SHORT_REPLY = 1000, 64, 4, 12
STOPS = [",", "."]


def beside_probe(session: Session) -> None:
    """Where bandwidth drifts, the best of many short probes is one that no long job ever meets."""
    job, rows = session.jobs["decode"], []
    for dtype in session.dtypes:
        worker, rates, shares = session.worker(f"gptkern:{dtype}"), [], []
        worker.call(jobs.rate, job)  # to warm up
        session.probe.measure(session.threads)
        for turn in range(1, 1 + session.rounds):
            rates.append(worker.call(jobs.rate, job.in_round(turn)))
            session.probe.measure(session.threads)
            around = mean(session.probe.bandwidths[session.threads][-2:])
            limits = replace(session.probe.limits(session.threads), bandwidth=around)
            shares.append(rates[-1] * limits.seconds(job.steps, dtype) / job.tokens)
        target = targets.ROOF_SHARE["decode"].get(dtype)
        rows.append(
            {
                "Type": dtype,
                "Median tokens/s": Figure(median(rates)),
                "Median share of roof": Figure(median(shares), SHARE, target),
            }
        )
    session.report.table("Decoding, against the probes just before and after it", rows)


def _late_rate(runtime: Gptkern, ids: list[int]) -> float:
    """Streams, so that the clock can start once the long prompt has been read."""
    prompt = runtime.model.tokenizer.decode(ids[:LATE_PROMPT])
    pieces = runtime.model.stream(prompt, LATE_TOKENS, stop_at_eos=False)
    already = len(runtime.model.tokenizer.encode(next(pieces)))  # A character can span tokens.
    return (LATE_TOKENS - already) / seconds_of(lambda: list(pieces))


def late_position(session: Session) -> None:
    decode = session.jobs["decode"]
    steps = roof.generation(session.config, 1, LATE_PROMPT, LATE_TOKENS)[1:]
    rows: list[Row] = []
    for dtype in session.dtypes:
        worker = session.worker(f"gptkern:{dtype}")
        rounds = []
        for turn in range(1 + session.rounds):  # the first warms up
            start = worker.call(jobs.rate, decode.in_round(turn))
            rounds.append((start, worker.call(_late_rate, session.ids[turn % LATE_TOKENS :])))
            session.probe.measure(session.threads)
        early, late = map(median, zip(*rounds[1:], strict=True))
        early_share = early / session.roof_rate(decode, dtype)
        late_share = late / session.roof_rate(jobs.Job("generate", [], len(steps), steps), dtype)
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
    session.report.table("Decoding at position 1,000", rows)


def _flops(config: Config, prompt: int, new_tokens: int) -> float:
    steps = roof.generation(config, 1, prompt, new_tokens)
    return sum(step.matmul_flops + step.attention_flops for step in steps)


def _queue_rates(runtime: Gptkern, prompts: Rows) -> tuple[float, float]:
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


def many_prompts(session: Session) -> None:
    """A long run averages over the machine's drift, so it is set against the batch's mean."""
    prompts = [session.ids[at : at + SHORT_PROMPT] for at in range(MANY)]
    batch = jobs.generating(session.config, prompts[:FULL_BATCH], SHORT_REPLY)
    flops_a_token = _flops(session.config, SHORT_PROMPT, SHORT_REPLY) / SHORT_REPLY
    rows: list[Row] = []
    for dtype in session.dtypes:
        worker = session.worker(f"gptkern:{dtype}")
        worker.call(jobs.rate, batch)  # to warm up
        before = [worker.call(jobs.rate, batch) for _ in range(session.rounds)]
        queued = worker.call(_queue_rates, prompts)
        after = [worker.call(jobs.rate, batch) for _ in range(session.rounds)]
        full = harmonic_mean(before + after)
        even, ragged = (rate / flops_a_token / full for rate in queued)
        rows.append(
            {
                "Type": dtype,
                f"Tokens/s in a batch of {FULL_BATCH}": Figure(full),
                "1,000 of one length": Figure(even, SHARE, targets.MANY_PROMPTS),
                "1,000 that stop unevenly": Figure(ragged, SHARE, targets.MANY_PROMPTS),
            }
        )
    session.report.table("A queue of prompts, against a full batch", rows)


def drafting(session: Session) -> None:
    rows = []
    picks = {"greedy": {}, "top_k=50": {"temperature": 1, "top_k": 50, "seed": 0}}
    for dtype in (name for name in session.dtypes if drafts(f"gptkern:{name}")):
        worker = session.worker(f"gptkern:{dtype}")
        for name, options in picks.items():
            runs = {
                job: (worker, replace(session.jobs[job], options=options))
                for job in ("undrafted", "decode")
            }
            plain, drafted = session.rates(runs).values()
            gains = [fast / slow for fast, slow in zip(drafted, plain, strict=True)]
            rows.append(
                {
                    "Type": dtype,
                    "Picks": name,
                    "Tokens/s without": Figure(median(plain)),
                    "Tokens/s with": Figure(median(drafted)),
                    "Median gain": Figure(median(gains), RATIO),
                    "Least gain": Figure(min(gains), RATIO),
                }
            )
    if rows:
        session.report.table("Decoding with and without drafts", rows)


def sampling(session: Session) -> None:
    """The median of each round's ratio: bandwidth drifts by more than sampling costs."""
    greedy = session.jobs["decode"]
    variants = {"greedy": greedy} | {
        option: replace(greedy, options={"temperature": 1.0, "seed": 0, option: to})
        for option, (to, _) in targets.SAMPLING.items()
    }
    rows = []
    for dtype in session.dtypes:
        worker = session.worker(f"gptkern:{dtype}")
        rates = session.rates({name: (worker, job) for name, job in variants.items()})
        row: Row = {"Type": dtype, "Greedy tokens/s": Figure(median(rates["greedy"]))}
        for option, (setting, share) in targets.SAMPLING.items():
            ratio = median(map(truediv, rates[option], rates["greedy"]))
            row[f"{option}={setting}"] = Figure(ratio, SHARE, share)
        rows.append(row)
    session.report.table("Sampling, against greedy decoding", rows)

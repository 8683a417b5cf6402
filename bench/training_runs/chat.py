"""Instructions, with no flags, to a model that replies."""

import json
from pathlib import Path

from bench.report import progress
from bench.tables import Figure, Row
from bench.training_runs.jobs import LOSS, SECONDS
from bench.training_runs.workspace import THREADS, Workspace
from gptkern import GPT2, Completion

_HELD_OUT, _LEAST_ENDED, _COMPARED = 50, 48, 10

Messages = list[dict[str, str]]


def chat(workspace: Workspace) -> Row:
    rows = json.loads((workspace.data / "instructions.json").read_bytes())
    (table := workspace.work / "chats.json").write_text(json.dumps(rows[:-_HELD_OUT]))
    run = workspace.train("chat", table, threads=THREADS)
    texts = ("\n\n".join(filter(None, (r["instruction"], r["input"]))) for r in rows[-_HELD_OUT:])
    asked = [[{"role": "user", "content": text}] for text in texts]
    model = GPT2.from_pretrained(run.folder, threads=THREADS)
    replies = [model.chat(messages, details=True) for messages in asked]
    for messages, reply in zip(asked[:3], replies, strict=False):
        progress(ascii([messages[0]["content"], reply.text]))  # the data is not ours to store
    ended = sum(reply.finish_reason == "eos" for reply in replies)
    figures = {
        "Validation loss": Figure(run.result["valid_loss"], LOSS),
        "The command": Figure(run.seconds, SECONDS),
        f"Of {_HELD_OUT} held-out replies, those that end": Figure(ended, at_least=_LEAST_ENDED),
    }
    if workspace.with_pytorch:
        figures |= _in_transformers(run.folder, model, asked, replies)
    return figures


def _in_transformers(
    folder: Path, ours: GPT2, asked: list[Messages], replies: list[Completion]
) -> Row:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder)
    form = {"add_generation_prompt": True, "return_dict": True, "return_tensors": "pt"}
    prompts = [tokenizer.apply_chat_template(messages, **form) for messages in asked]
    pairs = zip(prompts, asked, strict=True)
    same_ids = sum(one["input_ids"][0].tolist() == ours.chat_ids(turns) for one, turns in pairs)
    same_replies = 0
    for prompt, reply in zip(prompts[:_COMPARED], replies, strict=False):
        new = model.generate(**prompt, max_new_tokens=100)[0, prompt["input_ids"].shape[1] :]
        same_replies += tokenizer.decode(new, skip_special_tokens=True) == reply.text
    return {
        "Prompts with transformers' ids": Figure(same_ids, at_least=_HELD_OUT),
        f"Of {_COMPARED} replies, those that it gives too": Figure(
            same_replies, at_least=_COMPARED
        ),
    }

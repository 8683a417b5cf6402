"""Lines of standard input, each with its reply: for `generate --interactive` and for `chat`."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

from gptkern import GPT2
from gptkern._base.printable import printable
from gptkern._base.system import system
from gptkern._tools.cli.arguments import MAX_PROMPT_BYTES
from gptkern._tools.cli.output import print_json_line, print_note, write


def converse(
    model: GPT2, prompt: str, options: dict[str, Any], allow_special: bool, as_json: bool
) -> None:
    model.generate([], **options)  # a wrong seed or head fails now, not after a line is typed
    session = model.session(prompt, keep=options.pop("keep"), allow_special=allow_special)
    begun = bool(session.ids)

    def answer(line: str) -> None:
        nonlocal begun
        session.feed(line if line or begun else [_start_id(model)])
        begun = True
        # A session leaves out the id that ends a reply, so the likeliest such goes before a line.
        if print_reply(session.generate, session.stream, as_json, **options) == "eos":
            session.feed(model.end_ids[session.logits[[*model.end_ids]].argmax()])

    answer_lines(answer, "Type a line to add it to the text, or an empty one to go on.")


def answer_lines(answer: Callable[[str], None], invitation: str) -> None:
    if sys.stdin is None:
        raise OSError("standard input is closed")
    typed = sys.stdin.isatty()
    for data in _lines(invitation, marked=typed and sys.stderr.isatty()):
        try:
            answer(_decode(data))
        except (KeyboardInterrupt, ValueError) as error:
            if not typed:
                raise
            # Neither a typo nor stopping a reply may cost the session.
            if isinstance(error, ValueError):
                print_note(f"gptkern: that line was left out: {error}")


def _start_id(model: GPT2) -> int:
    if model.start_id is None:
        raise ValueError("this model has no start token; give it a text that is not empty")
    return model.start_id


def _lines(invitation: str, marked: bool) -> Iterator[bytes]:
    def show(text: str) -> None:
        if marked:
            print(text, end="", file=sys.stderr, flush=True)

    show(f"{invitation} {system.END_OF_INPUT_KEYS} ends.\n> ")
    while data := sys.stdin.buffer.readline(MAX_PROMPT_BYTES + 1):
        if len(data) > MAX_PROMPT_BYTES:
            raise ValueError(f"a line is longer than {MAX_PROMPT_BYTES:,} bytes; split it")
        yield data
        show("> ")
    show("\n")


def _decode(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig").removesuffix("\n").removesuffix("\r")
    except UnicodeDecodeError as error:
        raise ValueError(f"a line is not UTF-8 (at its byte {error.start})") from None


def print_reply(
    generate: Callable[..., Any],
    stream: Callable[..., Iterator[str]],
    as_json: bool,
    n: None,
    num_beams: int,
    length_penalty: float,
    **options: Any,
) -> str:
    """Returns why it ended."""
    if as_json or num_beams > 1:
        options |= {"num_beams": num_beams, "length_penalty": length_penalty}
        reply = generate(details=True, **options)
        if as_json:
            print_json_line(asdict(reply))
        else:
            write(printable(reply.text, keep="\n\t") + "\n")
        return str(reply.finish_reason)
    pieces = stream(**options)
    try:
        while True:
            write(printable(next(pieces), keep="\n\t"))
    except StopIteration as end:
        return str(end.value)
    finally:
        write("\n")

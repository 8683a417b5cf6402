"""gptkern generate --interactive: lines of standard input, and one session that they all feed."""

import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from gptkern import GPT2, Session
from gptkern._base.printable import printable
from gptkern._base.system import system
from gptkern._tools.cli.arguments import MAX_PROMPT_BYTES
from gptkern._tools.cli.output import print_json_line, print_note, write


def converse(
    model: GPT2, prompt: str, options: dict[str, Any], allow_special: bool, as_json: bool
) -> None:
    if sys.stdin is None:
        raise OSError("standard input is closed")
    model.generate([], **options)  # a wrong seed or head fails now, not after a line is typed
    session = model.session(prompt, keep=options["keep"], allow_special=allow_special)
    options = {name: value for name, value in options.items() if name not in ("keep", "n")}
    typed, begun = sys.stdin.isatty(), bool(session.ids)
    for data in _lines(marked=typed and sys.stderr.isatty()):
        try:
            line = _decode(data)
            session.feed(line if line or begun else [_start_id(model)])
        except ValueError as error:
            if not typed:
                raise
            # A typo must not cost the session.
            print_note(f"gptkern: that line was left out: {error}")
            continue
        begun = True
        # A session leaves out the id that ends a reply, so the likeliest such goes before a line.
        if _print_reply(session, as_json, **options) == "eos":
            session.feed(model.end_ids[session.logits[[*model.end_ids]].argmax()])


def _start_id(model: GPT2) -> int:
    if model.start_id is None:
        raise ValueError("this model has no start token; give it a text that is not empty")
    return model.start_id


def _lines(marked: bool) -> Iterator[bytes]:
    def show(text: str) -> None:
        if marked:
            print(text, end="", file=sys.stderr, flush=True)

    show("Type a line to add it to the text, or an empty one to go on. ")
    show(f"{system.END_OF_INPUT_KEYS} ends.\n> ")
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


def _print_reply(
    session: Session, as_json: bool, num_beams: int, length_penalty: float, **options: Any
) -> str:
    """Returns why it ended."""
    if as_json or num_beams > 1:
        options |= {"num_beams": num_beams, "length_penalty": length_penalty}
        reply = session.generate(details=True, **options)
        if as_json:
            print_json_line(asdict(reply))
        else:
            write(printable(reply.text, keep="\n\t") + "\n")
        return str(reply.finish_reason)
    pieces = session.stream(**options)
    try:
        while True:
            write(printable(next(pieces), keep="\n\t"))
    except StopIteration as end:
        return str(end.value)
    finally:
        write("\n")

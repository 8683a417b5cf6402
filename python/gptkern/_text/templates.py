"""The chat templates that training saves with a model that has none."""

import json
from collections.abc import Sequence
from string import Template

# A run knows its data by the ids, so a stopped one needs this to give the same text in any release.
_PLAIN = Template(r"""{{- $start -}}
{%- for message in messages -%}
    {{- message.role.capitalize() ~ ":\n" ~ message.content -}}
    {{- $end if message.role == "assistant" else "\n" -}}
{%- endfor -%}
{{- "Assistant:\n" if add_generation_prompt else "" -}}
""")
PLAIN_WORDS = "System:\nUser:\nAssistant:\n"  # all that it writes but for `start` and `end`

# As in training, a space parts a prompt from its response, and is the response's first character.
_PROMPTED = Template(r"""{{- $start -}}
{%- set last = namespace(prompt="") -%}
{%- for message in messages -%}
    {%- if message.role == "user" -%}
        {%- set last.prompt = $prompt -%}
        {{- last.prompt.rstrip(" ") if loop.last else last.prompt -}}
    {%- elif message.role == "assistant" -%}
        {{- "" if last.prompt[-1:].isspace() or message.content[:1].isspace() else " " -}}
        {{- message.content ~ $end -}}
    {%- else -%}
        {{- message.content ~ "\n" -}}
    {%- endif -%}
{%- endfor -%}
""")


def plain(start: str, end: str) -> str:
    """`start` begins the conversation, and `end` follows each reply."""
    return _PLAIN.substitute(start=_quoted(start), end=_quoted(end))


def prompted(start: str, end: str, around: Sequence[str]) -> str:
    """What the user says goes between the texts of `around`."""
    prompt = " ~ message.content ~ ".join(map(_quoted, around))
    return _PROMPTED.substitute(start=_quoted(start), end=_quoted(end), prompt=prompt)


def _quoted(text: str) -> str:
    """Jinja reads JSON's strings, but for the pairs of escapes that stand for an emoji."""
    return json.dumps(text, ensure_ascii=False)

"""Prints what transformers makes of saved folders. A process can hold only one of its versions."""

import json
import sys

import transformers


def classes(folder, texts, **options):
    pipe = transformers.pipeline("text-classification", folder, top_k=None, device="cpu")
    answers = pipe(texts, truncation=True, **options)
    numbers = pipe.model.config.label2id
    ordered = (sorted(one, key=lambda entry: numbers[entry["label"]]) for one in answers)
    return [[entry["score"] for entry in one] for one in ordered]


def loss(folder, text):
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    return model(**inputs, labels=inputs.input_ids).loss.item()


def continuation(folder, text):
    pipe = transformers.pipeline("text-generation", folder, device="cpu")
    return pipe(text, do_sample=False)[0]["generated_text"]


if __name__ == "__main__":
    answers = {
        name: globals()[function](**arguments)
        for name, (function, arguments) in json.load(sys.stdin).items()
    }
    json.dump({"version": transformers.__version__, **answers}, sys.stdout)

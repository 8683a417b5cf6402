"""Tokenizers of every kind, trained here and saved by transformers beside a small model."""

import json
import random
from pathlib import Path

PROSE = (Path(__file__).parents[1] / "engine/prose.txt").read_text("utf-8")
LINES = [*PROSE.splitlines(), *["Café naïve ÜBER 你好，世界 ﬁne ½ don't 1,024!"] * 20]
ANGLED = {"bos_token": "<s>", "eos_token": "</s>"}

FOUR_KINDS = ["byte-level", "normalized", "wordpiece", "unigram"]
CLASSES = ["Roberta", "T5", "Albert", "XLMRoberta", "Llama", "Reformer"]
KINDS = [*FOUR_KINDS, "prefixed", "split", "suffix", "unmarked", *CLASSES]


def random_texts(count, seed=0):
    generator = random.Random(seed)
    odd = [*"éÜ你好，ﬁ½🙂.,'!1\n\t\u00a0\u0301\u200b", "  ", "don't", "\r\n", "Café"]
    parts = [*(f" {word}" for word in PROSE.split()[:80]), *odd, "The", "ing"]
    return ["".join(generator.choices(parts, k=generator.randint(1, 14))) for _ in range(count)]


def train(kind, library, transformers):
    """A tokenizer as transformers holds it."""
    models, trainers, pre = library.models, library.trainers, library.pre_tokenizers
    normalizers, decoders = library.normalizers, library.decoders

    def trained(model, trainer, special, normalizer, splitter, decoder, **options):
        tokenizer = library.Tokenizer(model)
        tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
        tokenizer.decoder = decoder
        settings = {"vocab_size": 400, "special_tokens": special, "show_progress": False}
        tokenizer.train_from_iterator(LINES, trainer(**settings, **options))
        return tokenizer

    def byte_level(special, normalizer=None, splitter=None):
        steps = normalizer, splitter or pre.ByteLevel(False), decoders.ByteLevel()
        alphabet = pre.ByteLevel.alphabet()
        return trained(
            models.BPE(), trainers.BpeTrainer, special, *steps, initial_alphabet=alphabet
        )

    def unigram(special):
        steps = normalizers.NFKC(), pre.Metaspace(), decoders.Metaspace()
        return trained(
            models.Unigram(), trainers.UnigramTrainer, special, *steps, unk_token="<unk>"
        )

    def bpe(special, splitter, decoder=None, **options):
        model = models.BPE(**options)
        return trained(model, trainers.BpeTrainer, special, None, splitter, decoder, **options)

    def as_written(tokenizer, **names):
        return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **ANGLED, **names)

    def of_class(name, tokenizer, **options):
        model = json.loads(tokenizer.to_str())["model"]
        if "merges" in model:
            options["merges"] = list(map(tuple, model["merges"]))
        vocab = list(map(tuple, model["vocab"])) if model["type"] == "Unigram" else model["vocab"]
        return getattr(transformers, f"{name}Tokenizer")(vocab=vocab, **options)

    edges = ["<s>", "</s>"]
    roberta = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    match kind:
        case "byte-level" | "prefixed":
            tokenizer = byte_level(["<|endoftext|>"])
            return of_class("GPT2", tokenizer, add_prefix_space=kind == "prefixed")
        case "normalized":
            steps = [normalizers.Prepend(" "), normalizers.NFKC(), normalizers.Lowercase()]
            return as_written(byte_level(edges, normalizers.Sequence(steps)))
        case "split":
            steps = [pre.Digits(individual_digits=True), pre.ByteLevel(False)]
            return as_written(byte_level(edges, splitter=pre.Sequence(steps)))
        case "wordpiece":
            special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
            steps = normalizers.BertNormalizer(), pre.BertPreTokenizer(), None
            model = models.WordPiece(unk_token="[UNK]")
            return of_class("Bert", trained(model, trainers.WordPieceTrainer, special, *steps))
        case "unigram":
            return as_written(unigram(["<unk>", *edges]), unk_token="<unk>")
        case "suffix":
            steps = pre.WhitespaceSplit(), decoders.BPEDecoder()
            return as_written(bpe(edges, *steps, end_of_word_suffix="</w>"))
        case "unmarked":
            return as_written(bpe(edges, pre.Whitespace()))
        case "Roberta":
            return of_class(kind, byte_level(roberta))
        case "T5":
            return of_class(kind, unigram(["<pad>", "</s>", "<unk>"]), extra_ids=0)
        case "Albert":
            return of_class(kind, unigram(["<pad>", "<unk>", "[CLS]", "[SEP]", "[MASK]"]))
        case "XLMRoberta":
            return of_class(kind, unigram(roberta))
        case "Llama":
            special = ["<unk>", *edges, *(f"<0x{byte:02X}>" for byte in range(256))]
            return of_class(kind, bpe(special, pre.Metaspace()))
        case "Reformer":
            return of_class(kind, bpe(["<unk>", "</s>"], pre.Metaspace()))


def edit(path, **changes):
    content = json.loads(path.read_text("utf-8")) if path.exists() else {}
    path.write_text(json.dumps(content | changes))

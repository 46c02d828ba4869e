"""Small models and tokenizers, built offline."""

import json

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from twinllm import SamplingParams
from twinllm.bindings.testing import ModelSpec
from twinllm.models.random_checkpoint import write_checkpoint

SPEC = ModelSpec()
BOS, EOS = 1, 2
SPECIAL_TOKENS = ["<unk>", "<s>", "</s>"]
CORPUS = ["hello world, the other world says hello there", "one two three, then stop there"]
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}] {{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)


def byte_level_tokenizer():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=300,
        special_tokens=SPECIAL_TOKENS,
        initial_alphabet=alphabet,
        show_progress=False,
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer


def sentencepiece_tokenizer():
    merges = [("▁", "a"), ("▁", "b"), ("h", "e"), ("▁", "t"), ("▁t", "he"), ("l", "l"), ("o", "r")]
    pieces = [*SPECIAL_TOKENS, *(f"<0x{byte:02X}>" for byte in range(256))]
    pieces += [*"▁abcdefghijklmnopqrstuvwxyz", *map("".join, merges)]
    vocab = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocab, merges, byte_fallback=True))
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=1)])
    return tokenizer


def write_model(folder, tokenizer=None, *, spec=SPEC, adds_bos=True, **tokenizer_settings):
    """A checkpoint whose embedding table is wider than its tokenizer, which has a chat template."""
    write_checkpoint(spec, folder)
    tokenizer = tokenizer or byte_level_tokenizer()
    if adds_bos:
        tokenizer.post_processor = processors.TemplateProcessing(
            single="<s> $A", special_tokens=[("<s>", BOS)]
        )
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "unk_token": "<unk>",
        "bos_token": "<s>",
        "eos_token": "</s>",
        "chat_template": CHAT_TEMPLATE,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | tokenizer_settings))
    return folder


def greedy(max_tokens=8, **settings):
    return SamplingParams(temperature=0, max_tokens=max_tokens, ignore_eos=True, **settings)


def scripted(ids, **settings):
    """Parameters under which any model says `ids`."""

    def force(output_ids, logits):
        forced = torch.full_like(logits, -100.0)
        forced[ids[len(output_ids)]] = 0
        return forced

    return SamplingParams(temperature=0, max_tokens=len(ids), logits_processors=[force], **settings)


def prompt_of(length, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(len(SPECIAL_TOKENS), 256, (length,), generator=generator).tolist()


def tokens_of(outputs):
    return [sample.token_ids for output in outputs for sample in output.outputs]


def gathered(stream):
    """A stream's outputs, joined into one for each prompt."""
    whole = {}
    for output in stream:
        if whole.setdefault(output.prompt_index, output) is not output:
            whole[output.prompt_index].add(output)
    return [whole[index] for index in sorted(whole)]

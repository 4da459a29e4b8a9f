#!/usr/bin/env python3
"""Checks that the sample llm gives the tokens, and in f32 the greedy text, that transformers does.

It tries the models named, and tiny ones that transformers saves in the manner of Llama 2 and of Llama 3.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

NEW_TOKENS = 24
PROMPTS = [
    "The capital of France is",
    "Él comió crème brûlée à Zürich, naïve e\u0301 Straße",
    "日本の首都は東京です。中国的首都是",
    "I love it 😀👍🏽 👨\u200d👩\u200d👧 🇫🇷 😀😀",
    "def f(x):\n        return    x  +   1234567\t\t# it's   \n\n\n  ",
    "<|im_start|>user\nName a colour.<|im_end|>\n<|im_start|>assistant\n",
    "<s>One.<|endoftext|> Two.</s> " + "The quick brown fox jumps over the lazy dog in 1999. " * 12,
]
FRAGMENTS = [
    *" \n\t\r\x0b\x04\x1c\x7f\x85\xa0\xad\u2003\u2028\u3000\ufeff▁aZ7½٣Ⅷ²é\u0301ßя한あ漢😀.-_'\"\\<|",
    *["  ", "    ", "\r\n", "'s", "'LL", "'re", "the", " of", "2024", "<s>", "</s>", "<|im_end|>", "<|endoftext|>"],
]
LLAMA_3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)


def random_text(seed: int, fragments: int) -> str:
    return "".join(random.Random(seed).choices(FRAGMENTS, k=fragments))


def tiny_tokenizer(style: str) -> Any:
    special, alphabet = ["<s>", "</s>", "<unk>"], []
    if style == "llama-3":
        tokenizer = Tokenizer(models.BPE(ignore_merges=True))
        split = pre_tokenizers.Split(Regex(LLAMA_3_PATTERN), "isolated")
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(False, use_regex=False)])
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    else:
        tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
        if style == "llama-2-older":
            tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        else:
            tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
        tokenizer.decoder = decoders.Sequence(steps)
    trainer = trainers.BpeTrainer(
        vocab_size=400, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([PROMPTS[0], PROMPTS[4], PROMPTS[6], "2024 'LL é", "the  the  of"], trainer)
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    if style == "llama-3":
        return tokenizer
    # The trainer cannot make the tokens for bytes.
    saved = json.loads(tokenizer.to_str())
    vocabulary = saved["model"]["vocab"]
    vocabulary |= {f"<0x{byte:02X}>": len(vocabulary) + byte for byte in range(256)}
    return Tokenizer.from_str(json.dumps(saved))


def save_tiny_model(folder: Path) -> Path:
    tokenizer = tiny_tokenizer(folder.name)
    rope = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "original_max_position_embeddings": 64}
    styles: dict[str, dict[str, Any]] = {
        "llama-2-older": {"attention_bias": True, "mlp_bias": True},
        "llama-2": {"rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 2.0}},
        "llama-3": {"rope_parameters": rope | {"low_freq_factor": 1.0, "high_freq_factor": 4.0}, "head_dim": 48},
    }
    sizes = {"hidden_size": 80, "intermediate_size": 100, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=tokenizer.get_vocab_size(), num_hidden_layers=2, eos_token_id=1, **sizes, **styles[folder.name]
    )
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(config)
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, mean=1 if "norm" in name else 0, std=0.2)
    # Random bytes are seldom UTF-8, and decoders differ in how many U+FFFD they give for them.
    model.lm_head.weight.data[[id for text, id in tokenizer.get_vocab().items() if text.startswith("<0x")]] = 0
    model.half().save_pretrained(folder, max_shard_size="100KB")
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def count_differences(program: Path, folder: Path, label: str) -> int:
    def llm(prompt: str, *arguments: str) -> str:
        done = subprocess.run([program, "--model", folder, "--prompt", prompt, *arguments], capture_output=True)
        if done.returncode != 0:
            sys.exit(done.stderr.decode())
        return done.stdout.decode()

    # AutoTokenizer may replace the steps in tokenizer.json by those of a class: see docs/llm.md.
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    results: list[tuple[str, object, object]] = []
    for text in PROMPTS + [random_text(seed, 1000) for seed in range(10)]:
        results.append((text, [int(token) for token in llm(text, "--tokenize").split()], tokenizer.encode(text)))

    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    for text in PROMPTS:
        prompt = torch.tensor([tokenizer.encode(text)])
        mask = torch.ones_like(prompt)
        tokens = model.generate(prompt, attention_mask=mask, max_new_tokens=NEW_TOKENS, do_sample=False)[0].tolist()
        if torch.isin(torch.tensor(tokens[-1]), torch.tensor(model.generation_config.eos_token_id)):
            tokens.pop()
        before, after = (tokenizer.backend_tokenizer.decode(each, False) for each in (prompt[0].tolist(), tokens))
        results.append((text, llm(text, "--weights", "f32", "--tokens", str(NEW_TOKENS)), after[len(before) :]))

    wrong = [result for result in results if result[1] != result[2]]
    for text, ours, theirs in wrong:
        print(f"{text!r}\n  llm:          {ours!r}\n  transformers: {theirs!r}")
    print(f"{label}: {len(results) - len(wrong)} of {len(results)} agree", flush=True)
    return len(wrong)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="such as build/samples/llm/llm")
    parser.add_argument("models", nargs="*", help="folders, or names of models to download from Hugging Face")
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    differences = 0
    for name in args.models:
        folder = (
            name if Path(name).is_dir() else snapshot_download(name, allow_patterns=["*.json", "model*.safetensors"])
        )
        differences += count_differences(args.program, Path(folder), name)
    with tempfile.TemporaryDirectory() as scratch:
        for style in ("llama-2-older", "llama-2", "llama-3"):
            differences += count_differences(args.program, save_tiny_model(Path(scratch, style)), f"tiny {style}")
    sys.exit(differences != 0)


if __name__ == "__main__":
    main()

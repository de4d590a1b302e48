"""Models small enough to build in milliseconds, with a vocabulary in which chance finds answers."""

import json

VOCABULARY = ["<end>", "<unk>", "0", "1", "2", " ", "+", "="]
END = 0
SIZES = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 512,
}
ARCHITECTURES = {
    "llama": ("llama", SIZES | {"tie_word_embeddings": True, "attention_dropout": 0.1}),
    "qwen3": ("qwen3", SIZES),
    "gpt2": ("gpt2", {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 512}),
    "sliding": ("mistral", SIZES | {"sliding_window": 5}),
    "soft_capped": (
        "gemma2",
        SIZES | {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 3.0},
    ),
    "convolution": ("lfm2", SIZES | {"layer_types": ["conv", "full_attention"]}),
}


def tiny_model(architecture="llama", seed=0, **changes):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    kind, sizes = ARCHITECTURES[architecture]
    special = {"bos_token_id": None, "eos_token_id": END, "pad_token_id": None}
    common = {"vocab_size": len(VOCABULARY), "initializer_range": 0.1}
    torch.manual_seed(seed)
    config = AutoConfig.for_model(kind, **(sizes | special | common | changes))
    return AutoModelForCausalLM.from_config(config).eval()


def tiny_tokenizer(merges=()):
    """One token a character, and a pad token that is also the stop token."""
    from tokenizers import Tokenizer, decoders, models
    from transformers import PreTrainedTokenizerFast

    tokens = [*VOCABULARY, *("".join(pair) for pair in merges)]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocabulary, list(merges), unk_token="<unk>"))
    tokenizer.decoder = decoders.Fuse()
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<end>", pad_token="<end>", unk_token="<unk>"
    )


def save_tiny_model(folder, architecture="llama", merges=(), **changes):
    tiny_model(architecture, **changes).save_pretrained(folder)
    tiny_tokenizer(merges).save_pretrained(folder)
    return folder


def write_tiny_problems(path, count=24):
    """Distinct sums of three digits. Most answers are 1, so that there is something to learn."""
    rows = [
        {"problem": f"{n // 9}+{n // 3 % 3}+{n % 3}=", "answer": "2" if n % 6 == 5 else "1"}
        for n in range(count)
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path

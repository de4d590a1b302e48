"""The shapes of the models that recipes name, as their config.json files give them."""

from transformers import AutoConfig

SHAPES = {  # type, width, MLP width, layers, query heads, key heads, head size, tied head
    "Qwen/Qwen2.5-0.5B-Instruct": ("qwen2", 896, 4864, 24, 14, 2, 64, True),
    "Qwen/Qwen2.5-Coder-1.5B-Instruct": ("qwen2", 1536, 8960, 28, 12, 2, 128, True),
    "Qwen/Qwen2.5-3B-Instruct": ("qwen2", 2048, 11008, 36, 16, 2, 128, True),
    "Qwen/Qwen3-0.6B": ("qwen3", 1024, 3072, 28, 16, 8, 128, True),
    "Qwen/Qwen3-1.7B": ("qwen3", 2048, 6144, 28, 16, 8, 128, True),
    "Qwen/Qwen3-4B-Base": ("qwen3", 2560, 9728, 36, 32, 8, 128, True),
    "Qwen/Qwen3-8B": ("qwen3", 4096, 12288, 36, 32, 8, 128, False),
    "Qwen/Qwen3-32B": ("qwen3", 5120, 25600, 64, 64, 8, 128, False),
    "HuggingFaceTB/SmolLM2-135M-Instruct": ("llama", 576, 1536, 30, 9, 3, 64, True),
}


def config_of(name):
    kind, width, mlp, layers, heads, key_heads, head_size, tied = SHAPES[name]
    return AutoConfig.for_model(
        kind,
        vocab_size=49152 if kind == "llama" else 151936,
        hidden_size=width,
        intermediate_size=mlp,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=key_heads,
        head_dim=head_size,
        max_position_embeddings=8192 if kind == "llama" else 32768,
        tie_word_embeddings=tied,
    )

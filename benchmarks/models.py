"""Four models compiled with `strict`: how far their bf16 results lie from f32's, beside eager bf16's.

    python benchmarks/models.py [--pretrained] [--layers 2] [--tokens 128] [model ...]

It runs on the GPU if torch has one, and else in the simulator. The weights are random unless they are `--pretrained`,
which downloads them.
"""

import argparse
import copy

import torch
import transformers as hf
from support import table

import pyir.torch

SMOLLM2 = {
    "vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30,
    "num_attention_heads": 9, "num_key_value_heads": 3, "max_position_embeddings": 8192, "rope_theta": 1e5,
    "rms_norm_eps": 1e-5, "tie_word_embeddings": True, "initializer_range": 1 / 24,
}  # fmt: skip
MODELS = {
    "SmolLM2": ("HuggingFaceTB/SmolLM2-135M-Instruct", hf.LlamaForCausalLM, SMOLLM2),
    "distilgpt2": ("distilbert/distilgpt2", hf.GPT2LMHeadModel, {"n_layer": 6}),
    "distilbert": ("distilbert/distilbert-base-uncased", hf.DistilBertForMaskedLM, {}),
    "ViT": ("google/vit-base-patch16-224", hf.ViTForImageClassification, {"num_labels": 1000}),
}


def build(name, device, *, pretrained=False, layers=None):
    """In f32, with weights that bf16 holds exactly."""
    repository, kind, settings = MODELS[name]
    torch.manual_seed(0)
    config = kind.config_class.from_pretrained(repository) if pretrained else kind.config_class(**settings)
    config.num_hidden_layers, config.use_cache = layers or config.num_hidden_layers, False
    with torch.device("cpu" if pretrained else device):
        model = kind.from_pretrained(repository, config=config, dtype=torch.float32) if pretrained else kind(config)
    for weight in model.parameters():
        weight.data = weight.data.bfloat16().float()
    return model.to(device).eval()


def in_bf16(model):
    """As `from_pretrained(dtype=)` gives it: the frequencies of the rotary embedding stay f32."""
    twin = copy.deepcopy(model)
    for weight in twin.parameters():
        weight.data = weight.data.bfloat16()
    return twin


@torch.no_grad()
def errors(name, device, tokens, **how):
    """Of pyir's logits and of eager's, by norm, and the count of ops in the formulas."""
    model, batch = build(name, device, **how), 2 if device == "cuda" else 1
    half = in_bf16(model)
    if name == "ViT":
        given = torch.randn(batch, 3, 224, 224, device=device).bfloat16()
        exact = model(given.float()).logits
    else:
        given = torch.randint(model.config.vocab_size, (batch, tokens), device=device)
        exact = model(given).logits
    with pyir.torch.recording() as graphs:
        own = torch.compile(half, backend="pyir", fullgraph=True, options={"strict": True})(given).logits
    own, eager = (((logits - exact).norm() / exact.norm()).item() for logits in (own, half(given).logits))
    return own, eager, sum(len(formula.body.ops) for graph in graphs for formula in graph.formulas)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--pretrained", action="store_true")
    parser.add_argument("--layers", type=int)
    parser.add_argument("--tokens", type=int, default=128)
    settings = vars(parser.parse_args())
    device = "cuda" if torch.cuda.is_available() else "cpu"
    hf.logging.set_verbosity_error()
    torch.backends.cudnn.allow_tf32 = False
    rows = []
    for name in settings.pop("models"):
        own, eager, ops = errors(name, device, **settings)
        rows.append((name, ops, f"{own:.5f}", f"{eager:.5f}", own / eager))
    print(f"On {torch.cuda.get_device_name() if device == 'cuda' else 'the simulator'}, torch {torch.__version__}")
    print(table(["model", "tensor ops", "pyir's error", "eager's", "ratio"], rows))


if __name__ == "__main__":
    main()

"""SmolLM2-135M-Instruct generates text, with a KV cache, and with every op compiled by pyir.

    python examples/smollm2_generate.py [--tokens 64] [--target gfx942] [--check] ["a question"]

It runs on the GPU if torch has one, and else in the simulator, at about half a minute a token. It downloads
HuggingFaceTB/SmolLM2-135M-Instruct, which needs `transformers`.
"""

import argparse
import copy

import torch
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn
from transformers import AutoModelForCausalLM, AutoTokenizer

import pyir.torch

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Bar:
    """What transformers calls a streamer: it is given the prompt, and then each new token."""

    def __init__(self, progress, tokens):
        self.progress, self.task = progress, progress.add_task("tokens", total=tokens, completed=-1)

    def put(self, ids):
        self.progress.advance(self.task)

    def end(self):
        pass


def compiled(model, **options):
    """A model with the same weights, whose forward pass is pyir's."""
    twin = copy.copy(model)
    twin.forward = torch.compile(model.forward, backend="pyir", fullgraph=True, options={"strict": True, **options})
    return twin


def generate(model, prompt, tokens):
    """The likeliest new tokens. The cache has its full length from the start, and pyir writes into it in place."""
    with Progress(*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn()) as progress:
        ids = model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=tokens,
            do_sample=False,
            cache_implementation="static",
            disable_compile=True,  # transformers would bring in Inductor
            streamer=Bar(progress, tokens),
        )
    return ids[0, prompt.shape[1] :].tolist()


def main():
    has_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("question", nargs="?", default="What is the capital of France?")
    parser.add_argument("--tokens", type=int, default=64 if has_gpu else 3)
    parser.add_argument("--target", default=None if has_gpu else "gfx942", help="the GPU that is simulated")
    parser.add_argument("--check", action="store_true", help="fail unless the tokens are eager PyTorch's")
    given = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(NAME)
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.bfloat16).to("cuda" if has_gpu else "cpu")
    turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": given.question}]
    prompt = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt").input_ids
    with pyir.torch.recording() as graphs:
        answer = generate(compiled(model, target=given.target), prompt.to(model.device), given.tokens)
    print(tokenizer.decode(answer, skip_special_tokens=True))
    print(f"{len(answer)} tokens from {len(graphs)} compiled graphs")
    if given.check:
        expected = generate(model, prompt.to(model.device), given.tokens)
        assert answer == expected, f"eager PyTorch says {tokenizer.decode(expected)!r}"
        print("They are eager PyTorch's.")


if __name__ == "__main__":
    main()

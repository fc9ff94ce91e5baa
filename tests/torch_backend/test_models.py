"""Whole models, a few layers deep, with random weights."""

import copy

import torch
import transformers
from torch import nn

import pyir.torch
from examples import smollm2_generate
from tests.torch_backend.support import compiled, op_names, randn


def test_a_llama_of_two_layers_generates_eagers_tokens_from_two_graphs(one_device):
    torch.manual_seed(0)
    torch._dynamo.reset()
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=97, num_hidden_layers=2, initializer_range=0.2, **sizes)
    model, prompt = transformers.LlamaForCausalLM(config).eval(), torch.tensor([[5, 17, 80, 3, 44]])
    expected = smollm2_generate.generate(model, prompt, 3)
    with pyir.torch.recording() as graphs:
        found = smollm2_generate.generate(smollm2_generate.compiled(model, **one_device.options), prompt, 3)
    assert found == expected and len(set(found)) == 3
    assert [op_names(graph).count("tensor.attention") for graph in graphs] == [2, 2]


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(11, 16), nn.Linear(16, 11)
        self.layer = nn.TransformerEncoderLayer(16, 2, 24, dropout=0, activation="gelu", batch_first=True)

    def forward(self, ids, bias):
        logits = self.head(self.layer(self.embedding(ids[:, :-1]), bias))
        return nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())


def test_a_training_step_gives_eagers_gradients(one_device):
    torch.manual_seed(0)
    ids, gradients = torch.randint(11, (2, 6)), []
    model, twin = (model := Transformer()), copy.deepcopy(model)
    with pyir.torch.recording() as graphs:
        for step, own in ((model, model), (compiled(twin, one_device), twin)):
            bias = randn(5, 5).requires_grad_()
            step(ids, bias).backward()
            gradients.append([bias.grad, *[weight.grad for weight in own.parameters()]])
    torch.testing.assert_close(gradients[1], gradients[0])
    assert len(graphs) == 2 and "tensor.attention" in op_names(graphs[0])

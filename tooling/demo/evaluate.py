"""Measures the exported file on questions.json: exact answers and accepted drafts."""

import json

import torch
from gguf import GGUFReader, dequantize
from jinja2 import Template
from tokenizers import Tokenizer
from torch.nn.functional import pad

import config as c
from export import tensor_name
from layers import Pass
from model import Model


def load_exported() -> Model:
    stored = {t.name: dequantize(t.data, t.tensor_type) for t in GGUFReader(c.MODEL).tensors}
    model = Model().eval().requires_grad_(False)
    for path, weight in model.named_parameters():
        value = torch.tensor(stored[tensor_name(path)]).reshape(weight.shape)
        weight.copy_((-value).log() if path.endswith("ssm_a_log") else value)
    return model


def main() -> None:
    model = load_exported()
    tokenizer = Tokenizer.from_file(str(c.WORK / "tokenizer.json"))
    template = Template(c.TEMPLATE.read_text())
    pairs = json.loads(c.QUESTIONS.read_text())
    exact = offered = accepted = sparse = 0
    for pair in pairs:
        messages = [{"role": "user", "content": pair["question"]}]
        prompt = tokenizer.encode(
            template.render(messages=messages, add_generation_prompt=True)
        ).ids
        chat = [*prompt, *tokenizer.encode(pair["answer"]).ids, c.TURN_END]
        tokens = pad(torch.tensor([chat]), (0, -len(chat) % c.BLOCK))
        run = Pass(torch.arange(tokens.shape[1])[None])
        logits, streams = model.forward(tokens, run)
        drafts, _ = model.draft(tokens, streams, run)

        # Greedy decoding gives the answer exactly if each of its tokens is the likeliest next one.
        said, drafted = (x[0, len(prompt) - 1 : len(chat) - 1].argmax(-1) for x in (logits, drafts))
        exact += said.tolist() == chat[len(prompt) :]
        offered += len(said) - 1
        accepted += int((said == drafted)[1:].sum())
        sparse += len(chat) > (c.BLOCKS_KEPT + 1) * c.BLOCK
    print(f"{exact} of {len(pairs)} answers are exact; {sparse} exceed the attention budget")
    print(f"{accepted} of {offered} first drafted tokens are accepted")


if __name__ == "__main__":
    main()

"""Embeds any number of sentences of any length with one artifact, and finds the closest two."""

import argparse
import tempfile
from pathlib import Path

import torch
from torch.export import Dim
from transformers import AutoModel, AutoTokenizer

import monograph

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MOST_SENTENCES, MOST_TOKENS = 16, 256
SENTENCES = [
    "The ferry leaves at noon.",
    "Knead the dough until it is smooth, and then leave it in a warm place to rise.",
    "Our boat departs at twelve.",
]


class Embedder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = AutoModel.from_pretrained(MODEL, dtype=torch.float32)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        states = self.encoder(ids, mask).last_hidden_state
        return torch.nn.functional.normalize((states * mask[..., None]).sum(1))


def build(path: Path, device: str) -> None:
    ids = torch.ones(2, 8, dtype=torch.long, device=device)
    dims = {
        0: Dim("sentences", min=1, max=MOST_SENTENCES),
        1: Dim("tokens", min=1, max=MOST_TOKENS),
    }
    model = Embedder().to(device).eval()
    monograph.compile(model, (ids, ids), dynamic_shapes=(dims, dims)).save(path)


def embed(program: monograph.Program, sentences: list[str]) -> torch.Tensor:
    tokenizer, parts = AutoTokenizer.from_pretrained(MODEL), []
    for start in range(0, len(sentences), MOST_SENTENCES):
        batch = sentences[start : start + MOST_SENTENCES]
        tokens = tokenizer(
            batch, padding=True, truncation=True, max_length=MOST_TOKENS, return_tensors="pt"
        ).to(program.device)
        parts.append(program(tokens.input_ids, tokens.attention_mask))
    return torch.cat(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--artifact", type=Path, help="made if it is missing, and kept")
    options = parser.parse_args()
    if len(options.sentences) < 2:
        parser.error("give two sentences or more")

    with tempfile.TemporaryDirectory() as folder:
        path = options.artifact or Path(folder, "embed.mgx")
        if not path.exists():
            build(path, "cuda" if torch.cuda.is_available() else "cpu")
        embeddings = embed(monograph.load(path), options.sentences)
    similarities = (embeddings @ embeddings.T).fill_diagonal_(-1)
    pair = divmod(int(similarities.argmax()), len(embeddings))
    print(f"closest, at {similarities[pair]:.2f}:", *(options.sentences[n] for n in pair), sep="\n")


if __name__ == "__main__":
    main()

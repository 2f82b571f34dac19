"""The loss, the optimizer and the loop, which goes by the clock."""

import json
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor

from tools.train.network import Network

DRAFT_WEIGHTS = (0.4, 0.2)  # in the loss, of the first drafted token and of the second
MATRIX_RATE, OTHER_RATE, DECAY = 0.012, 0.004, 0.05
WARM_STEPS, STEPS_BETWEEN_REPORTS = 40, 100
SHARD_BYTES = 15 << 20


def losses(network: Network, tokens: Tensor) -> Tensor:
    """The model learns the text, and the MTP block learns the model."""
    with torch.autocast(network.device, torch.bfloat16, network.device == "cuda", cache_enabled=False):
        hidden = network.hidden(tokens[:, :-1])
        log_chances = network.log_chances(hidden)
        found = [-log_chances.gather(-1, tokens[:, 1:, None]).mean()]
        wanted = log_chances.detach().exp()
        for _ in DRAFT_WEIGHTS:
            hidden = network.draft(tokens[:, :-1], hidden)
            found.append(-(wanted * network.log_chances(hidden)).sum(-1).mean())
    return torch.stack(found)


def orthogonalize(x: Tensor) -> Tensor:
    """Brings the singular values of a stack of matrices near 1, by Muon's Newton-Schulz iteration."""
    if x.shape[1] > x.shape[2]:
        return orthogonalize(x.mT).mT
    x = (x / (x.square().sum((1, 2), keepdim=True).sqrt() + 1e-12)).to(torch.bfloat16 if x.is_cuda else x.dtype)
    for _ in range(5):
        gram = x @ x.mT
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    return x.float()


class Group:
    """Weights of one shape, stepped as one tensor: by Muon if they are the layers' matrices, else by Adam."""

    def __init__(self, weights: list[Tensor], is_matrix: bool) -> None:
        self.weights, self.is_matrix = weights, is_matrix
        self.values = torch.stack([w.detach() for w in weights])
        self.slopes, self.mean, self.square = (torch.zeros_like(self.values) for _ in range(3))
        for w, value, slope in zip(weights, self.values, self.slopes, strict=True):
            w.data, w.grad = value, slope

    def step(self, number: int, pace: float) -> None:
        slopes = self.slopes.nan_to_num(0, 0, 0)
        self.slopes.zero_()
        self.mean.lerp_(slopes, 0.05 if self.is_matrix else 0.1)
        if self.is_matrix:
            change = orthogonalize(slopes.lerp(self.mean, 0.95)) * max(1, slopes.shape[1] / slopes.shape[2]) ** 0.5
            self.values -= pace * MATRIX_RATE * (change + DECAY * self.values)
            return
        self.square.lerp_(slopes.square(), 0.02)
        spread = (self.square / (1 - 0.98**number)).sqrt() + 1e-10
        self.values -= pace * OTHER_RATE / (1 - 0.9**number) * self.mean / spread


def make_groups(weights: dict[str, Tensor]) -> list[Group]:
    alike: dict[tuple[bool, torch.Size], list[Tensor]] = defaultdict(list)
    for name, w in weights.items():
        alike[w.dim() == 2 and min(w.shape) > 16 and "embed" not in name, w.shape].append(w)
    return [Group(members, is_matrix) for (is_matrix, _), members in alike.items()]


def record(work: Callable[[], None]) -> Callable[[], None]:
    """Launching the kernels of so small a model one by one would take longer than running them."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        work()
        work()
    with torch.cuda.graph(graph, stream=stream):
        work()
    return lambda: graph.replay()


def save(weights: dict[str, Tensor], model: Path) -> None:
    shards: list[dict[str, Tensor]] = [{}]
    for name, w in weights.items():
        stored = w.detach().to("cpu", torch.bfloat16, copy=True)
        if sum(t.nbytes for t in shards[-1].values()) + stored.nbytes > SHARD_BYTES:
            shards.append({})
        shards[-1][name] = stored
    places: dict[str, str] = {}
    for number, shard in enumerate(shards, 1):
        file = f"model-{number:05}-of-{len(shards):05}.safetensors"
        save_file(shard, model / file, {"format": "pt"})
        places |= dict.fromkeys(shard, file)
    (model / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}, indent=1))


def train(model: Path, deadline: float, device: str, batch: int, length: int) -> None:
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high" if device == "cuda" else "highest")
    torch.backends.cuda.enable_cudnn_sdp(False)  # it would spend seconds on compiling
    text = torch.from_numpy(np.load(model / "tokens.npy").astype(np.int64)).to(device)
    window = torch.arange(length + 1, device=device)
    tokens = text[: batch * (length + 1)].view(batch, -1).clone()
    held_out, latest = tokens.clone(), torch.zeros(1 + len(DRAFT_WEIGHTS), device=device)
    network = Network(json.loads((model / "config.json").read_text()), device)
    with torch.no_grad():
        losses(network, tokens)
    groups = make_groups(network.weights)

    def find_slopes() -> None:
        found = losses(network, tokens)
        torch.autograd.backward(sum((w * found[1 + i] for i, w in enumerate(DRAFT_WEIGHTS)), found[0]))
        latest.copy_(found.detach())

    run = record(find_slopes) if device == "cuda" else find_slopes
    for group in groups:
        group.slopes.zero_()
    start, steps = time.monotonic(), 0
    while (now := time.monotonic()) < deadline:
        steps += 1
        tokens.copy_(text[torch.randint(tokens.numel(), len(text) - length, (batch, 1), device=device) + window])
        run()
        for group in groups:
            group.step(steps, min(steps / WARM_STEPS, 1, 0.02 + 1.6 * (deadline - now) / (deadline - start)))
        if steps % STEPS_BETWEEN_REPORTS == 1:
            print(f"step {steps}, {now - start:.0f} s: losses {latest.cpu().numpy()}", flush=True)
    save(network.weights, model)
    tokens.copy_(held_out)
    run()
    count = sum(w.numel() for w in network.weights.values())
    print(f"{count} weights, {steps * batch * length} tokens, losses on unseen text {latest.cpu().numpy()}")

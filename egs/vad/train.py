"""Train the speech detector on mixtures of the audio under WORK/train, and write WORK/speech_network.npz."""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from egs.vad.mixtures import Mixer
from pylbv.audio.speech_network import BANDS, DILATIONS

CHANNELS = 48
BATCH_SIZE = 64
NEW_EXAMPLES_PER_BATCH = 24  # mixing an example costs more than training on it, so the rest are replayed
REPLAY_BUFFER_SIZE = 12000  # examples
FINE_TUNING_ITERATIONS = 500
_INPUT_MEAN = torch.tensor([-7.0] * 2 * BANDS + [0.0])
_INPUT_SCALE = torch.tensor([0.4] * 2 * BANDS + [1.5])


class Network(nn.Module):
    """A batched PyTorch implementation of the network in pylbv.audio.speech_network."""

    def __init__(self) -> None:
        super().__init__()
        self.input = nn.Linear(2 * BANDS + 1, CHANNELS)
        self.layers = nn.ModuleList(nn.Linear(3 * CHANNELS, CHANNELS) for _ in DILATIONS)
        self.output = nn.Linear(CHANNELS, 1)

    def forward(self, features: torch.Tensor, is_valid: torch.Tensor) -> torch.Tensor:
        """Return speech logits (batch, steps) for `features` (batch, steps, 2 BANDS + 1).

        `is_valid` (batch, steps) is false past the end of a short example, where the layers' input must be zero.
        """
        hidden = self.input((features - _INPUT_MEAN) * _INPUT_SCALE).relu()
        mask = is_valid[..., None].to(hidden.dtype)
        for dilation, layer in zip(DILATIONS, self.layers, strict=True):
            kernel = layer.get_parameter("weight").view(CHANNELS, 1, 3, CHANNELS).permute(0, 3, 1, 2)
            inputs = (hidden * mask)[:, None].permute(0, 3, 1, 2)  # channels last, which is the fastest layout
            update = functional.conv2d(inputs, kernel, layer.get_parameter("bias"), 1, (0, dilation), (1, dilation))
            hidden = hidden + update.permute(0, 2, 3, 1)[:, 0].relu()
        return self.output(hidden)[..., 0].float()

    def save_weights(self, path: Path) -> None:
        """Write the weights to the .npz file `path`, with the input normalisation folded into the first layer."""
        state = self.state_dict()
        input_weight = state["input.weight"] * _INPUT_SCALE
        layers = range(len(DILATIONS))
        arrays = {
            "input": input_weight.T,
            "input_bias": state["input.bias"] - input_weight @ _INPUT_MEAN,
            "layers": torch.stack([state[f"layers.{n}.weight"].T.reshape(3, CHANNELS, CHANNELS) for n in layers]),
            "biases": torch.stack([state[f"layers.{n}.bias"] for n in layers]),
            "output": state["output.weight"][0],
            "output_bias": state["output.bias"],
        }
        np.savez(path, allow_pickle=False, **{name: array.contiguous().numpy() for name, array in arrays.items()})


def compute_losses(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Return each example's loss from `logits` and `labels`, both (batch, steps); a label of -1 is padding.

    It is the mean cross-entropy, plus a loss on the highest five-step mean logit, which decides "no speech".
    """
    is_valid, labels = labels >= 0, labels.clamp(min=0)
    step_losses = functional.binary_cross_entropy_with_logits(logits, labels, is_valid.float(), reduction="none")
    mean_loss = step_losses.mean(dim=1)
    peak_logit = functional.avg_pool1d(logits.where(is_valid, -10), 5, 1).amax(dim=1)
    has_no_speech, has_speech = labels.sum(dim=1) == 0, labels.sum(dim=1) >= 7
    peak_loss = has_no_speech * functional.softplus(peak_logit) + has_speech * functional.softplus(2 - peak_logit)
    return mean_loss + 0.15 * peak_loss


def train_network(network: Network, mixer: Mixer, iterations: int, learning_rate_scale: float) -> None:
    """Train `network` on `iterations` batches of new examples from `mixer` and replayed ones, prioritised by loss."""
    matrices = [parameter for parameter in network.parameters() if parameter.ndim == 2 and len(parameter) > 1]
    vectors = [parameter for parameter in network.parameters() if parameter.ndim == 1 or len(parameter) == 1]
    optimisers = [
        torch.optim.Muon(matrices, 4e-3 * learning_rate_scale, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(vectors, 3e-3 * learning_rate_scale, weight_decay=0),
    ]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(optimiser, lambda n: min((n + 1) / 50, 1, 1.5 * (1 - n / iterations)))
        for optimiser in optimisers
    ]
    inputs, labels = (np.empty((REPLAY_BUFFER_SIZE, *array.shape), np.float32) for array in mixer.generate_example())
    priorities = np.zeros(REPLAY_BUFFER_SIZE)
    running_loss = 0.0
    for iteration in range(iterations):
        new_slots = (iteration * NEW_EXAMPLES_PER_BATCH + np.arange(NEW_EXAMPLES_PER_BATCH)) % REPLAY_BUFFER_SIZE
        for slot in new_slots:
            inputs[slot], labels[slot] = mixer.generate_example()
        priorities[new_slots] = 0.1
        replayed = mixer.rng.choice(
            REPLAY_BUFFER_SIZE, BATCH_SIZE - NEW_EXAMPLES_PER_BATCH, p=priorities / priorities.sum()
        )
        batch = np.concatenate([new_slots, replayed])
        with torch.autocast("cpu", torch.bfloat16):
            logits = network(torch.from_numpy(inputs[batch]), torch.from_numpy(labels[batch] >= 0))
        loss = compute_losses(logits, torch.from_numpy(labels[batch]))
        network.zero_grad()
        loss.mean().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            schedule.step()
        priorities[batch] = loss.detach().numpy().clip(0.03, 0.5)  # capped, since some labels are wrong
        running_loss += loss[:NEW_EXAMPLES_PER_BATCH].mean().item() / 500
        if (iteration + 1) % 500 == 0:
            seconds = time.process_time()
            print(f"iteration {iteration + 1}: loss {running_loss:.4f}, {seconds:.0f} CPU seconds", flush=True)
            running_loss = 0.0


def main() -> None:
    """Train the network, fine-tune it with all of the demo's espeak-ng variants, and write its weights."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--iterations", type=int, default=16000)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    network, clips = Network(), arguments.work / "train"
    train_network(network, Mixer(clips, np.random.default_rng(0), fine_tuning=False), arguments.iterations, 1)
    train_network(network, Mixer(clips, np.random.default_rng(1), fine_tuning=True), FINE_TUNING_ITERATIONS, 0.12)
    network.save_weights(arguments.work / "speech_network.npz")


if __name__ == "__main__":
    main()

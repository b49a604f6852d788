import pytest
import torch

from vad.detectors.common import training
from vad.detectors.common.training import Trainer, compute_one_cycle_factor, fork_seeded_rng


def train_linear_model(checkpoint_directory, max_call_count=None):
    """Return the weights, the loss curves and each iteration's learning rate."""
    with fork_seeded_rng(0):
        network = torch.nn.Linear(3, 1)
    optimizer = torch.optim.AdamW(network.parameters(), 0.1, fused=True)
    learning_rates = []

    def compute_gradients(generator):
        if len(learning_rates) == max_call_count:
            raise KeyboardInterrupt
        learning_rates.append(optimizer.param_groups[0]["lr"])
        loss = (network(torch.randn(8, 3, generator=generator)) - 1).square().mean()
        loss.backward()
        return loss

    trainer = Trainer(7, checkpoint_directory)
    trainer.train("linear", network, optimizer, 40, compute_gradients, compute_one_cycle_factor)
    return network.weight.tolist(), trainer.loss_curves, learning_rates


def test_resumed_training_matches_uninterrupted_training(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL_S", 0)
    weights, loss_curves, learning_rates = train_linear_model(None)
    assert learning_rates == pytest.approx([0.1 * compute_one_cycle_factor(index / 40) for index in range(40)])
    with pytest.raises(KeyboardInterrupt):
        train_linear_model(tmp_path, max_call_count=25)
    assert train_linear_model(tmp_path) == (weights, loss_curves, learning_rates[25:])


def test_sampling_ahead_gives_the_same_weights_and_restores_the_threads():
    def train_with_threads(thread_count):
        with fork_seeded_rng(0):
            network = torch.nn.Linear(3, 1)

        def compute_gradients(batch):
            (loss := (network(batch) - 1).square().mean()).backward()
            return loss

        def sample_batch(generator):
            return torch.randn(8, 3, generator=generator)

        torch.set_num_threads(thread_count)
        optimizer = torch.optim.SGD(network.parameters(), 0.1)
        Trainer(7).train("linear", network, optimizer, 20, compute_gradients, sample_batch=sample_batch)
        assert torch.get_num_threads() == thread_count
        return network.weight.tolist()

    original_count = torch.get_num_threads()
    try:
        assert train_with_threads(2) == train_with_threads(1)
    finally:
        torch.set_num_threads(original_count)

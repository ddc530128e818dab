"""The modules and the training loop, against the papers' counts and worked values."""

from dataclasses import replace

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from featurelung.networks import losses, runtime  # noqa: E402
from featurelung.networks.export import load_weights, to_onnx  # noqa: E402
from featurelung.networks.label_task import LabelTask  # noqa: E402
from featurelung.networks.mask_task import MaskTask  # noqa: E402
from featurelung.networks.modules import build, layers, segnet, shafi  # noqa: E402
from featurelung.networks.schedule import Schedule  # noqa: E402
from featurelung.networks.training import train  # noqa: E402


def count(module, kinds=(torch.nn.Module,), without=()):
    return sum(
        p.numel()
        for layer in module.modules()
        if isinstance(layer, kinds) and not isinstance(layer, without)
        for p in layer.parameters(recurse=False)
    )


def test_parameter_counts():
    assert count(build({"name": "unet"}, 1)) == 7_759_521
    assert count(build({"name": "pixel"}, 2)) == 111_554
    assert count(build({"name": "cnn"}, 3), without=torch.nn.PReLU) == 9_715_459
    assert count(build({"name": "cnn", "recurrent": True}, 3), torch.nn.LSTM) == 3_408_896 + 1_024
    assert count(shafi.Fire(96, 16, 64)) == 11_920
    convolutions = [
        m.out_channels
        for m in build({"name": "segnet"}, 2).modules()
        if isinstance(m, torch.nn.Conv2d)
    ]
    assert convolutions[:13] == [64] * 2 + [128] * 2 + [256] * 3 + [512] * 6
    assert len(convolutions) == 26


def test_stochastic_pooling():
    window = torch.tensor([[[[1.0, 2], [3, 4]]]])
    assert [
        segnet.MixedStochasticPool(g).eval()(window)[0].item() for g in (1, 0.5)
    ] == pytest.approx([3, 2.75])
    assert segnet.MixedStochasticPool(1).eval()(window * 0)[0].item() == 0
    torch.manual_seed(0)
    values, indices = segnet.MixedStochasticPool(1)(window.repeat(1, 20000, 1, 1))
    assert torch.equal(values, indices + 1.0)
    assert np.bincount(indices.ravel()) / 20000 == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.015)


def test_activations_and_attention():
    assert segnet.hardtanh_softplus(torch.tensor([0.0, 2])).tolist() == pytest.approx(
        [0.6931, 3.1269], abs=1e-4
    )
    z = torch.linspace(-6, 6, 9)
    torch.testing.assert_close(shafi._LogBlend()(z).exp(), z.sigmoid() + (1 + z.tanh()) / 2)
    values = torch.rand(2, 3, 4, 5)
    torch.testing.assert_close(
        layers.attend(values * 0, values, values),
        values.mean((2, 3), keepdim=True).expand_as(values),
    )


def test_losses():
    scores, labels = torch.randn(12, 3), torch.arange(12) % 3
    p, y = scores.softmax(1), torch.eye(3)[labels]
    soft_dice = 1 - (2 * (p * y).sum(0) / (p + y).sum(0)).mean()
    assert losses.tversky(scores, labels, torch.ones(3)).item() == pytest.approx(
        soft_dice.item(), abs=1e-5
    )
    truth = torch.eye(8)[None, None]
    task = MaskTask([], [], ["lung"], "xray", 32, loss_name="dice")
    assert task.loss(100 * truth - 50, truth, torch.ones(1, 1, 1, 1)).item() == pytest.approx(-1)


@pytest.mark.parametrize("options", [{"dilation": 2}, {"dilation": 12}, {"stride": 2}])
def test_fast_depthwise_gradients_equal_pytorchs(options):
    layer, gradients = layers.Depthwise(4, **options), []
    inputs = torch.randn(2, 4, 14, 10, requires_grad=True)
    for is_training in (True, False):
        gradients.append(
            torch.autograd.grad(
                layer.train(is_training)(inputs).square().sum(), (inputs, layer.weight)
            )
        )
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_export_keeps_the_function_and_the_weights():
    torch.manual_seed(0)
    architecture = {"name": "segnet", "width": 0.1}
    model = to_onnx(build(architecture, 2), (1, 64, 96), {}, any_size=True)
    twin, inputs = build(architecture, 2).eval(), torch.rand(1, 1, 96, 32)
    load_weights(twin, model)
    np.testing.assert_allclose(runtime.run(model, inputs.numpy()), twin(inputs).detach(), atol=1e-4)


def small_task(seed=0):
    rng = np.random.default_rng(seed)
    return LabelTask(
        rng.normal(size=(60, 30)).astype(np.float32),
        rng.integers(0, 2, 60),
        np.arange(60) >= 40,
        np.ones(2),
    )


def small_network():
    return torch.nn.Sequential(torch.nn.Dropout(0.1), torch.nn.Linear(30, 2))


def test_early_stopping_keeps_the_best_epoch():
    task, schedule = (
        small_task(),
        Schedule(epochs=200, learning_rate=0.05, anneal=False, patience=3),
    )
    state = torch.get_rng_state()
    module, history = train(small_network, task, schedule)
    assert torch.equal(state, torch.get_rng_state())
    assert np.argmin([epoch["validation_loss"] for epoch in history]) == len(history) - 4 < 100
    shorter, _ = train(
        small_network, task, replace(schedule, epochs=len(history) - 3, patience=None)
    )
    assert torch.equal(module[1].weight, shorter[1].weight)


def test_a_resumed_run_equals_an_unbroken_one(tmp_path, monkeypatch):
    schedule = Schedule(epochs=6, checkpoint=tmp_path)
    expected, history = train(small_network, small_task(), replace(schedule, checkpoint=None))
    epochs, original = [], LabelTask.batches

    def interrupted(*arguments):
        epochs.append(1)
        if len(epochs) == 4:
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(LabelTask, "batches", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(small_network, small_task(), schedule)
    module, resumed = train(small_network, small_task(), schedule)
    assert (resumed, len(epochs)) == (history, 7)
    assert torch.equal(module[1].weight, expected[1].weight)
    train(small_network, small_task(1), schedule)  # Other data must start afresh.
    assert len(epochs) == 13


def test_a_small_finding_counts_beside_a_large_one():
    truth = torch.zeros(2, 1, 40, 40)
    truth[0], truth[1, :, :4, :4] = 1, 1
    task, weights = MaskTask([], [], ["lesion"], "ct", 32), torch.ones_like(truth)
    misses_small, misses_as_many = truth.clone(), truth.clone()
    misses_small[1], misses_as_many[0, :, :4, :4] = 0, 0
    small, large = (task.loss(12 * m - 6, truth, weights) for m in (misses_small, misses_as_many))
    assert small > large + 0.15


def test_a_guided_deeplab_starts_as_its_plain_weights():
    plain = build({"name": "deeplab", "width": 0.1}, 1).eval()
    guided = build({"name": "deeplab", "width": 0.1, "guided": True}, 2).eval()
    load_weights(guided, to_onnx(plain, (1, 64, 64), {}), ["lung"], ["tumour", "lung"])
    images = torch.rand(1, 1, 64, 64, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(guided(images)[:, 1:], plain(images), atol=0.02, rtol=0.02)

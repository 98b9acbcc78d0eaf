"""Each fast layer against its plain form, gradients included."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

from dialogue_jax.families import recurrent as family
from dialogue_jax.layers import attention_products, dot_product, long_sums, packing, recurrent
from dialogue_jax.layers.additive import AdditiveAttention
from dialogue_jax.layers.attention import MultiHeadAttention
from dialogue_jax.layers.basic import Dense, Dropout
from dialogue_jax.layers.products import with_transposed_kernels
from dialogue_jax.layers.random import cheap_key
from hat_jax import hran
from input_pipeline.batching.live import live_batch
from tests import support


def assert_close(ours, plain, tolerance=1e-4):
    jax.tree.map(partial(np.testing.assert_allclose, atol=tolerance, rtol=tolerance), ours, plain)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("qk_norm", [False, True])
def test_with_qk_norm_attention_does_not_sharpen_as_its_inputs_grow(qk_norm):
    layer, text = MultiHeadAttention(8, 2, qk_norm), packing.unpacked(np.ones((1, 5), bool))
    x = normal(5, 8)
    attend = jax.jit(lambda x: layer.init_with_output(cheap_key(0), x, text)[0])
    assert np.allclose(attend(100 * x), 100 * attend(x), atol=0.01) == qk_norm


@pytest.mark.parametrize("name", ["hat", "seqs"])
def test_deferred_gradients_equal_those_of_a_plain_scan(name, monkeypatch):
    model = support.small_model(name, layers=2)
    batch = support.one_batch(model, support.random_examples(4))
    params = support.random_params(model, batch)

    def gradient():
        apply = partial(model.apply, rngs={"dropout": cheap_key(0)})
        return jax.jit(jax.grad(lambda p: apply({"params": p}, batch).sum()))(params)

    deferred = gradient()
    for module in (hran, recurrent, family):
        monkeypatch.setattr(
            module,
            "scan",
            lambda _, f, c, xs, reverse=False, needed=None: jax.lax.scan(f, c, xs, reverse=reverse),
        )
    assert_close(deferred, gradient())


def test_attention_in_chunks_equals_attention_on_the_padded_grid():
    examples = support.examples_of([([[5] * n for n in (19, 3, 8, 9, 1, 2)], [])], turn_tokens=19)
    text = support.one_batch(support.small_model("hran"), examples).turns
    layer, states, query = AdditiveAttention(6), normal(len(text.ids), 5), normal(5, 2, 4)

    def chunked(layer, states):
        turns = jax.tree.map(lambda x: x[0], layer.turns_of(states, states, text))
        return layer.over_turn(turns, query)

    def padded(layer, states):
        return layer(jax.tree.map(lambda x: x[:, 0], layer.source_of(states, text)), query)

    def with_gradients(method):
        result, backward = jax.vjp(partial(layer.apply, method=method), params, states)
        return result, backward(tuple(normal(*x.shape) for x in result))

    params = layer.init(cheap_key(0), states, method=padded)
    assert_close(with_gradients(chunked), with_gradients(padded))


@pytest.mark.parametrize("name", ["hat", "wseq", "hsan", "itdd"])
def test_sharing_turns_changes_no_gradient(name):
    model, examples = support.small_model(name, dropout=0.0), support.random_examples()
    batch, reads = support.one_batch(model, examples), (*model.reads, "reply")
    assert batch.turns.real.sum() < batch.turns.mask.sum()
    gradient = jax.jit(jax.grad(partial(support.loss, model)))
    params = support.random_params(model, batch)
    alone = [gradient(params, live_batch(examples[[row]], reads)) for row in range(len(examples))]
    summed = jax.tree.map(lambda *x: sum(x), *jax.device_get(alone))
    assert_close(gradient(params, batch), summed, 1e-3)


def test_the_lstm_is_that_of_flax():
    x, h, c, cell = normal(3, 5), normal(3, 4), normal(4, 3).T, recurrent.LSTM(4)
    state = np.hstack([h, c])
    ours = {
        "input": {"kernel": normal(5, 16), "bias": np.zeros(16)},
        "recurrent": {"kernel": normal(4, 16), "bias": normal(16)},
    }
    theirs = {}
    for n, gate in enumerate("ifgo"):
        part = jax.tree.map(lambda x, n=n: np.split(x, 4, -1)[n], ours)
        theirs |= {f"i{gate}": {"kernel": part["input"]["kernel"]}, f"h{gate}": part["recurrent"]}
    (c, h), _ = nn.LSTMCell(4).apply({"params": theirs}, (c, h), x)
    assert_close(cell.apply({"params": ours}, state, x), np.hstack([h, c]))


def test_attention_by_rows_equals_plain_attention(monkeypatch):
    monkeypatch.setattr(dot_product, "_MANY_WEIGHTS", 0)
    inputs = normal(3, 2, 130, 8), normal(3, 2, 140, 8), normal(3, 2, 140, 8)[::-1]
    mask = np.arange(140) < np.array([1, 77, 140])[:, None, None]

    def results(attend):
        return jax.value_and_grad(lambda x: jnp.sin(attend(*x, mask)).sum())(inputs)

    assert_close(results(dot_product.attend), results(dot_product.plain_attend))


@pytest.mark.parametrize("queries", [1, 2])
def test_a_lone_query_gets_the_products_that_several_do(queries):
    keys, weights, asked = normal(3, 2, 7, 4), normal(3, 2, queries, 7), normal(3, 2, queries, 4)
    assert_close(attention_products.dot_products(keys, asked), asked @ keys.mT)
    assert_close(attention_products.weighted_sums(keys, weights), weights @ keys)


def test_left_aligning_moves_only_the_padding():
    batch = support.one_batch(support.small_model("bctce"), support.random_examples(4))
    joined = packing.join(*jax.device_put((batch.dialogue, batch.document)))
    closed = packing.left_aligned(joined)
    assert (np.diff(np.int8(joined.mask)) > 0).any()
    assert (np.diff(np.int8(closed.mask)) <= 0).all()
    np.testing.assert_array_equal(closed.grid[closed.mask], joined.grid[joined.mask])
    moved = packing.pack(packing.pad(joined.ids, closed), closed)
    np.testing.assert_array_equal(moved, joined.ids * joined.real)


def test_padding_a_joined_text_and_its_gradient():
    model, examples = support.small_model("bctce"), support.random_examples(4)
    batch = support.one_batch(model, examples)
    joined = packing.join(*jax.device_put((batch.dialogue, batch.document)))
    ids, positions = (np.asarray(packing.pad(x, joined)) for x in (joined.ids, joined.positions))
    for row, number in enumerate(batch.examples):
        (first,), (second,) = (
            support.sequences(examples, number, c) for c in ("dialogue", "document")
        )
        assert ids[row, joined.mask[row]].tolist() == first + second
        assert positions[row, joined.mask[row]].tolist() == list(range(len(first + second)))

    x, weights = normal(len(joined.ids), 3), normal(*joined.grid.shape, 3)
    plain = jax.grad(lambda x: (jnp.take(x, joined.grid, 0, fill_value=0) * weights).sum())(x)
    assert_close(jax.grad(lambda x: (packing.pad(x, joined) * weights).sum())(x), plain)
    assert_close(packing.pack(packing.pad(x, joined), joined), x * joined.real[:, None])


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_has_its_rate_and_no_pattern(rate):
    ones = jnp.ones((512, 512))
    keys = [jax.random.fold_in(cheap_key(0), step) for step in range(2)]
    first, second = (np.asarray(Dropout(rate).apply({}, ones, rngs={"dropout": k})) for k in keys)
    assert (first == 0).mean() == pytest.approx(rate, abs=0.005)
    assert first.mean() == pytest.approx(1, abs=0.01)
    for other in (second, np.roll(first, 1, 0), np.roll(first, 1, 1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.01
    assert (Dropout(rate).apply({}, ones) == 1).all()


def test_cheap_keys_differ_and_give_normal_numbers():
    keys = jax.vmap(lambda key: jax.random.split(key, 100))(jax.random.split(cheap_key(0), 100))
    assert len(np.unique(jax.random.key_data(keys).reshape(-1, 2), axis=0)) == 10_000
    sample = jax.random.normal(cheap_key(1), (200_000,))
    assert [sample.mean(), sample.var(), (sample**4).mean()] == pytest.approx([0, 1, 3], abs=0.05)


@pytest.mark.parametrize("rows", [1, 8, 40, 70])
def test_a_transposed_kernel_gives_the_same_product_in_our_layers_and_in_flaxs(rows):
    x = np.random.default_rng(0).normal(size=(rows, 5)).astype("f4")
    for layer in (Dense(3), nn.Dense(3)):
        params = layer.init(jax.random.key(0), x)["params"]
        transposed = with_transposed_kernels(params)
        assert transposed["kernel"].matrix.shape == (3, 5)
        product = layer.apply({"params": transposed}, x)
        np.testing.assert_allclose(product, x @ params["kernel"], atol=1e-5)


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"),
    [(7, 5, 3), (7, 1024, 3), (7, 3, 1024), (1031, 5, 3), (2060, 5, 3), (4096, 3, 5)],
)
def test_long_sums_give_the_plain_product_and_its_gradients(rows, inputs, outputs):
    x, kernel, gradient = normal(rows, inputs), normal(inputs, outputs), normal(rows, outputs)
    product, pull_back = jax.vjp(jax.jit(long_sums.product), x, kernel)
    plain = x @ kernel, gradient @ kernel.T, x.T @ gradient
    assert_close((product, *pull_back(gradient)), plain, tolerance=1e-3)


@pytest.mark.parametrize("rows", [0, 3, 2048])
def test_a_dense_layer_has_forward_mode_derivatives(rows):
    x, dx, kernel = normal(rows, 5), normal(rows, 5) + 1, normal(5, 1024)
    layer = Dense(1024, use_bias=False)
    params, tangents = ({"params": {"kernel": k}} for k in (kernel, kernel + 1))
    _, tangent = jax.jvp(layer.apply, (params, x), (tangents, dx))
    assert_close(tangent, dx @ kernel + x @ (kernel + 1))

"""Keras, TensorFlow and JAX as originals. `test_originals.py` runs this file where they are installed."""

import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import dxonnx
from dxonnx.errors import ModelError
from tests.frameworks import factories
from tests.support import builders, runtime_contract
from tests.support.runtime_contract import WEIGHTS, Subject, products

IMAGES = np.random.default_rng(0).integers(0, 256, (30, 8, 8), np.uint8)


def keras_subject():
    x = keras.Input((4,))
    dense = keras.layers.Dense(3, use_bias=False)
    a = dense(keras.layers.Dropout(0.5)(x))
    dense.set_weights([WEIGHTS])
    return Subject(keras.Model(x, {"a": a, "b": keras.layers.ReLU()(a)}), products)


def tensorflow_subject():
    @tf.function(input_signature=[tf.TensorSpec((None, 4))])
    def model(x):
        return {"a": x @ WEIGHTS, "b": tf.nn.relu(x @ WEIGHTS)}

    return Subject(model, products)


def jax_subject():
    import jax

    return Subject(jax.jit(products), products)


@pytest.mark.parametrize("check", runtime_contract.CHECKS)
@pytest.mark.parametrize("subject", [keras_subject, tensorflow_subject, jax_subject])
def test_the_contract(subject, check):
    check(subject())


def test_a_keras_file_and_a_savedmodel_are_equal_to_their_export():
    network = factories.keras_network()
    network.save("m.keras")
    network.export("saved", verbose=False)
    dxonnx.convert("m.keras", "m.onnx")
    wrong = builders.coarsened("m.onnx", 0, levels=1)
    found = dxonnx.diff(["m.keras", "m.onnx", wrong], IMAGES)
    assert [copy.grade for copy in found.copies] == ["equal", "different"]
    assert found.models[0].runtime == "keras" and "tensorflow" in found.versions
    with pytest.raises(ModelError, match="--allow-code"):
        dxonnx.diff(["saved", "m.onnx"], IMAGES)
    found = dxonnx.diff(["m.onnx", "saved", network], IMAGES, allow_code=True)
    assert [copy.grade for copy in found.copies] == ["equal", "equal"] and "torch" not in sys.modules


def test_a_keras_file_with_code_inside_needs_the_flag():
    keras.Sequential([keras.Input((4,)), keras.layers.Lambda(lambda x: x * 2)]).save("m.keras")
    with pytest.raises(ModelError, match="--allow-code"):
        dxonnx.diff(["m.keras", "m.keras"], "random:5")


def test_a_flax_module_is_equal_to_its_export():
    network = factories.jax_network()
    dxonnx.convert(network, "flax.onnx", input_shapes=["6"])
    assert dxonnx.diff([network, "flax.onnx"], builders.rows(30, 6)).copies[0].grade == "equal"

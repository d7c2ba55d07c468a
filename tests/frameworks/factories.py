"""Small models in each framework, for `dxonnx convert module:factory`."""


def torch_network():
    from torch import nn

    return nn.Sequential(
        nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.Dropout(), nn.Flatten(), nn.Linear(108, 4)
    )


def keras_network():
    import keras

    keras.utils.set_random_seed(0)
    layers = keras.layers
    return keras.Sequential(
        [keras.Input((8, 8, 1)), layers.Conv2D(3, 3, activation="relu"), layers.Flatten(), layers.Dense(4)]
    )


def jax_network():
    from flax import nnx

    rngs = nnx.Rngs(0)
    return nnx.Sequential(nnx.Linear(6, 8, rngs=rngs), nnx.relu, nnx.Linear(8, 4, rngs=rngs))


def keras_with_a_frozen_branch():
    """Takes the square of large inputs when it is run, but not when it is traced."""
    import keras
    import tensorflow as tf

    class Branching(keras.Model):
        def call(self, x):
            return tf.where(x > 5, x * x, x) if tf.executing_eagerly() else x + 0

    return Branching()


def jax_with_a_frozen_branch():
    import jax

    return lambda x: x + 0 if isinstance(x, jax.core.Tracer) else jax.numpy.where(x > 5, x * x, x)

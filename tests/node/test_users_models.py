"""A user's model is trained as its author meant, or is refused before the run."""

import numpy as np
import pandas as pd
import pytest
from memory import play
from shell import ROOT, write

import fedrig


def model_file(middle="", ending='layers.Dense(1, "sigmoid")', after="pass"):
    code = f"""
        import keras
        import numpy as np
        import tensorflow as tf
        from keras import layers

        class Apply(layers.Layer):
            def __init__(self, function):
                super().__init__()
                self.function = function

            def call(self, rows, training=False):
                return self.function(rows) if training else rows

        def build(n_features, n_classes):
            model = keras.Sequential([keras.Input((n_features,)), *[{middle}], {ending}])
            {after}
            return model
    """
    return write("mine.py", code) + ":build"


def trained(model, **settings):
    return play(real=True, model=model, **{"edges": 1, "rounds": 1} | settings)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"ending": 'layers.Dense(1, "softmax")'}, "gives 1 for every row"),
        ({"middle": "layers.Embedding(50, 2), layers.Flatten()"}, "has an Embedding"),
        ({"after": 'model.compile("sgd", "mse")'}, "a loss other than"),
        (
            {"after": 'model.compile("sgd", keras.losses.BinaryCrossentropy(label_smoothing=0.1))'},
            "a loss other than",
        ),
        (
            {"after": 'model.compile("adam", "binary_crossentropy")'},
            "Add --optimizer adam --learning-rate 0.001",
        ),
        (
            {"after": "model.compile(keras.optimizers.SGD(0.05, momentum=0.9))"},
            "SGD in a form that fedrig lacks",
        ),
        ({"middle": "Apply(lambda rows: tf.nn.dropout(rows, 0.5))"}, "draws from tf.random"),
        ({"middle": "Apply(lambda rows: rows + np.random.normal())"}, "draws from NumPy"),
    ],
)
@pytest.mark.filterwarnings("ignore:You are using a softmax")
def test_a_model_that_would_be_misread_is_refused(parts, message):
    with pytest.raises(fedrig.BadInput, match=message):
        trained(model_file(**parts))


def test_a_model_that_is_compiled_as_the_run_trains_is_taken():
    given = {"optimizer": "adam", "learning_rate": 0.001}
    plain = trained(model_file(), **given)
    compiled = trained(model_file(after='model.compile("adam", "binary_crossentropy")'), **given)
    assert compiled.result["weights_sha256"] == plain.result["weights_sha256"]


def test_keras_random_draws_anew_at_every_step_and_the_same_in_every_run():
    code = """
        import keras

        class Walk(keras.layers.Layer):
            def build(self, shape):
                self.sums = self.add_weight((2,), "zeros", trainable=False)

            def call(self, rows, training=False):
                if training:
                    drawn = keras.random.uniform(())
                    self.sums.assign_add(keras.ops.stack([drawn, drawn * drawn]))
                return rows

        def build(n_features, n_classes):
            head = keras.layers.Dense(1, "sigmoid")
            return keras.Sequential([keras.Input((n_features,)), Walk(), head])
    """
    first, again = (trained(write("walk.py", code) + ":build", epochs=20) for _ in range(2))
    mean, square = first.weights[-2:] / (20 * 23)  # 736 rows make 23 batches
    assert square - mean**2 == pytest.approx(1 / 12, abs=0.02)
    assert first.weights.tolist() == again.weights.tolist()


def test_numpys_global_generator_differs_by_edge_and_round_and_repeats():
    code = """
        import numpy as np
        import fedrig

        def train(edge, model):
            edge.log("noise", {"drawn": np.random.random()})
            return model.weights, {}

        NOISY = fedrig.Strategy(train=train)
    """
    runs = [play(strategy=write("noisy.py", code) + ":NOISY", rounds=2, disorder=n) for n in (1, 2)]
    first, second = (
        {(e["node"], e["round"]): e["drawn"] for e in run.events("noise")} for run in runs
    )
    assert len(set(first.values())) == 8 and first == second


def test_a_model_without_get_config_that_reads_a_file_beside_it_is_saved_and_predicts():
    code = """
        from pathlib import Path
        import keras

        class Net(keras.Model):
            def __init__(self, first):
                super().__init__()
                self.first, self.head = first, keras.layers.Dense(1, "sigmoid")

            def call(self, rows):
                return self.head(self.first(rows))

        class Small(keras.regularizers.Regularizer):
            def __call__(self, weights):
                return 1e-3 * keras.ops.sum(weights**2)

        def build(n_features, n_classes):
            width = int((Path(__file__).parent / "sizes" / "width.txt").read_text())
            return Net(keras.layers.Dense(width, kernel_regularizer=Small()))
    """
    write("code/sizes/width.txt", "3")
    run = fedrig.run(model=write("code/net.py", code) + ":build", edges=1, rounds=2)
    write("code/sizes/width.txt", "4")
    rows = pd.read_csv(ROOT / "datasets/builtin/heart.csv").iloc[run.predictions.row - 1]
    found = fedrig.predict(run, rows).probability_1
    np.testing.assert_allclose(found, run.predictions.probability_1, atol=1e-6)
    assert run.model.count_params() == 14 * 3 + 4

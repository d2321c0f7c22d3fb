"""The frozen encoder whose features define the labels."""

import numpy as np

FEATURES = 10
_EPOCHS = 15


class Teacher:
    """A dense network that learns to name the organ; its last hidden layer, before the tanh, gives the features.

    It has no convolution, so the audited classifier cannot simply copy it. It works in 64 bits, so that the
    rounding of another machine or thread count does not grow into other labels.
    """

    def __init__(self, images: np.ndarray, organs: np.ndarray, seed: int) -> None:
        from sklearn.neural_network import MLPClassifier

        self._network = MLPClassifier(
            (64, FEATURES),
            activation="tanh",
            alpha=0.05,
            batch_size=min(100, len(images)),
            learning_rate_init=3e-3,
            random_state=np.random.RandomState(seed),
        )
        pixels = _pooled(images)
        for _ in range(_EPOCHS):
            self._network.partial_fit(pixels, organs, classes=np.unique(organs))

    def features(self, images: np.ndarray) -> np.ndarray:
        """The teacher features (images, 10) of `images` (images, 28, 28)."""
        weights, biases = self._network.coefs_, self._network.intercepts_
        hidden = np.tanh(_pooled(images) @ weights[0] + biases[0])
        return hidden @ weights[1] + biases[1]

    def accuracy(self, images: np.ndarray, organs: np.ndarray) -> float:
        """The share of `images` whose organ the network names rightly."""
        return float(self._network.score(_pooled(images), organs))


def _pooled(images: np.ndarray) -> np.ndarray:
    """Means of 4 x 4 pixels, from -1 to 1, a row an image. A small CNN cannot learn a function of finer detail."""
    return images.reshape(-1, 7, 4, 7, 4).mean((2, 4)).reshape(-1, 49) / 127.5 - 1

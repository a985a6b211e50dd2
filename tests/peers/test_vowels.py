"""The speaker classifier of examples/vowels.py learns its task."""

import numpy as np
import vowels


def test_splits_are_the_published_ones():
    train, test = vowels.load("train"), vowels.load("test")
    assert (train.x.shape, test.x.shape) == ((270, 29, 12), (370, 29, 12))
    assert (test.lengths.min(), test.lengths.max()) == (7, 29)
    np.testing.assert_array_equal(np.bincount(train.speakers), [30] * 9)


def test_bidirectional_lstm_reaches_95_percent():
    model = vowels.train(vowels.load("train"))
    assert vowels.accuracy(model, vowels.load("test")) >= 0.95

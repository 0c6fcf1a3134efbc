"""A table's rules, written from the manual with dicts and NumPy."""

from dataclasses import dataclass

import numpy as np

import stepwell as sw


@dataclass
class Row:
    value: np.ndarray
    written: int
    squares: np.ndarray
    moment: np.ndarray


def _sgd(o, row, g, step):
    row.value = row.value - o.lr * g


def _adagrad(o, row, g, step):
    row.squares = row.squares + (np.mean(g * g) if isinstance(o, sw.RowWiseAdagrad) else g * g)
    rate = o.lr / (1 + (step - 1) * getattr(o, "lr_decay", 0))
    row.value = row.value - rate * g / (np.sqrt(row.squares) + o.eps)


def _adam(o, row, g, step):
    first, second = o.betas
    row.moment = first * row.moment + (1 - first) * g
    row.squares = second * row.squares + (1 - second) * g * g
    rate = o.lr * np.sqrt(1 - second**step) / (1 - first**step)
    row.value = row.value - rate * row.moment / (np.sqrt(row.squares) + o.eps)


def _ftrl(o, row, g, step):
    before, row.squares = row.squares**-o.learning_rate_power, row.squares + g * g
    after = row.squares**-o.learning_rate_power
    shrunk = g + 2 * o.l2_shrinkage_regularization_strength * row.value
    row.moment = row.moment + shrunk - (after - before) / o.lr * row.value
    l1, l2 = o.l1_regularization_strength, o.l2_regularization_strength
    row.value = (np.clip(row.moment, -l1, l1) - row.moment) / ((after + o.beta) / o.lr + 2 * l2)


_UPDATES = {
    sw.SGD: _sgd,
    sw.Adagrad: _adagrad,
    sw.RowWiseAdagrad: _adagrad,
    sw.Adam: _adam,
    sw.FTRL: _ftrl,
}


def _bag_terms(count, offsets, mode, weights):
    """Each key's position, bag and factor."""
    for bag, (start, end) in enumerate(zip(offsets, [*offsets[1:], count], strict=True)):
        for i in range(start, end):
            weight = 1.0 if weights is None else weights[i]
            yield i, bag, weight / (end - start if mode == "mean" else 1)


class Model:
    """Has Table's methods, for lists of keys and a default value of one row, in float64."""

    def __init__(
        self,
        default_value,
        missing_value="default",
        permit_filter_value=1,
        evict_filter_value=None,
        optimizer=None,
    ):
        self.default = np.asarray(default_value, np.float64)
        self.missing = self.default * (missing_value == "default")
        self.permit, self.lifetime = permit_filter_value, evict_filter_value
        self.optimizer = optimizer
        self.rows, self.counts = {}, {}
        self.clock = self.updates = self.skipped = 0

    def _new_row(self, key):
        self.counts.pop(key, None)
        zeros = np.zeros_like(self.default)
        squares = zeros + getattr(self.optimizer, "initial_accumulator_value", 0)
        self.rows[key] = Row(self.default, self.clock, squares, zeros)

    def _sweep_if_due(self):
        if self.lifetime and self.clock % self.lifetime == 0:
            self.evict()

    def get(self, keys, insert=True):
        for key in keys if insert else ():
            if key not in self.rows:
                self.counts[key] = (self.counts.get(key, (0,))[0] + 1, self.clock)
                if self.counts[key][0] == self.permit:
                    self._new_row(key)
        rows = [self.rows[key].value if key in self.rows else self.missing for key in keys]
        return np.reshape(rows, (len(keys), len(self.default)))

    def pool(self, keys, offsets, mode="sum", weights=None, insert=True):
        rows, pooled = self.get(keys, insert), np.zeros((len(offsets), len(self.default)))
        for i, bag, factor in _bag_terms(len(keys), offsets, mode, weights):
            pooled[bag] += factor * rows[i]
        return pooled

    def contains(self, keys):
        return np.array([key in self.rows for key in keys], bool)

    def put(self, keys, values):
        self.clock += 1
        for key, value in zip(keys, values, strict=True):
            if key not in self.rows:
                self._new_row(key)
            self.rows[key].value, self.rows[key].written = np.float64(value), self.clock
        self._sweep_if_due()

    def apply_gradients(self, keys, gradients):
        self.clock += 1
        self.updates += 1
        sums = {}
        for key, gradient in zip(keys, gradients, strict=True):
            if key in self.rows:
                sums[key] = sums.get(key, 0) + np.float64(gradient)
            else:
                self.skipped += 1
        sign = -1 if self.optimizer.maximize else 1
        for key, total in sums.items():
            row = self.rows[key]
            _UPDATES[type(self.optimizer)](self.optimizer, row, sign * total, self.updates)
            row.written = self.clock
        self._sweep_if_due()

    def apply_pooled_gradients(self, keys, offsets, gradients, mode="sum", weights=None):
        terms = _bag_terms(len(keys), offsets, mode, weights)
        self.apply_gradients(keys, [factor * gradients[bag] for _, bag, factor in terms])

    def erase(self, keys):
        for key in keys:
            self.rows.pop(key, None)
            self.counts.pop(key, None)

    def evict(self):
        oldest, before = self.clock - (self.lifetime or self.clock), len(self.rows)
        self.rows = {key: row for key, row in self.rows.items() if row.written >= oldest}
        self.counts = {key: count for key, count in self.counts.items() if count[1] >= oldest}
        return before - len(self.rows)

    def prefetch(self, keys):
        pass

"""A table of the library's, and beside it what a checkpoint of it must hold.

Counts, ages and optimizer state follow docs/tables.md and docs/numerics.md. Values are
those that were put, or else those that a lookup gave.
"""

import library
import numpy as np
import reader

F32 = np.float32


def stored(dtype, row):
    """The bytes of a row whose numbers the type holds exactly."""
    if dtype == "bfloat16":
        return (row.view(np.uint32) >> 16).astype("<u2").tobytes()
    return row.astype(dtype).tobytes()


def first_state(optimizer, dim):
    start = optimizer.get("initial_accumulator_value")
    states = {
        "adagrad": [start] * dim,
        "rowwise_adagrad": [start],
        "adam": [0] * 2 * dim,
        "ftrl": [start] * dim + [0] * dim,
    }
    return np.array(states.get(optimizer.get("kind"), []), F32)


def update_state(optimizer, state, w, g):
    """In place. The squares of `g` must add up exactly, in any order."""
    g = -g if optimizer["maximize"] else g
    first, second = state[: len(g)], state[len(g) :]
    if optimizer["kind"] == "adagrad":
        state += g * g
    elif optimizer["kind"] == "rowwise_adagrad":
        state += (g * g).sum() / F32(len(g))
    elif optimizer["kind"] == "adam":
        first += (g - first) * F32(1 - optimizer["beta1"])
        second += (g * g - second) * F32(1 - optimizer["beta2"])
    elif optimizer["kind"] == "ftrl":
        before = np.sqrt(first)
        first += g * g
        shrunk = g + F32(2 * optimizer["l2_shrinkage_regularization_strength"]) * w
        second += shrunk - (np.sqrt(first) - before) * F32(1 / optimizer["lr"]) * w


class Mirror(library.Table):
    def __init__(self, dtype, shape, settings):
        super().__init__(dtype, shape, settings)
        self.dtype, self.shape, self.settings = dtype, shape, settings
        self.optimizer = settings["optimizer"] or {}
        self.clock = self.updates = 0
        self.values, self.states, self.counts, self.stamps = {}, {}, {}, {}

    def store(self, key, row):
        self.counts.pop(key, None)
        self.states.setdefault(key, first_state(self.optimizer, self.dim))
        self.values[key], self.stamps[key] = row, self.clock

    def forget(self, keys):
        for key in keys:
            for known in (self.values, self.states, self.counts, self.stamps):
                known.pop(key, None)

    def sweep_if_due(self):
        most = self.settings["evict_filter_value"]
        if most and self.clock % most == 0:
            self.forget([k for k, at in self.stamps.items() if self.clock - at > most])

    def look_up(self, keys):
        for key, row in zip(keys, self.get(keys, insert=True), strict=True):
            if key not in self.values:
                self.counts[key] = self.counts.get(key, 0) + 1
                self.stamps[key] = self.clock
                if self.counts[key] >= self.settings["permit_filter_value"]:
                    self.store(key, row)

    def erase(self, keys):
        self.batch("erase", keys)
        self.forget(keys)

    def put(self, keys, rows):
        self.batch("put", keys, rows, None)
        self.clock += 1
        for key, row in zip(keys, rows, strict=True):
            self.store(key, row)
        self.sweep_if_due()

    def update(self, keys, gradients):
        """No key may repeat."""
        self.batch("apply_gradients", keys, gradients, None)
        self.clock += 1
        self.updates += 1
        rows = self.get(keys, insert=False)
        for key, gradient, row in zip(keys, gradients, rows, strict=True):
            if key in self.values:
                update_state(self.optimizer, self.states[key], self.values[key], gradient)
                self.store(key, row)
        self.sweep_if_due()

    def age(self, key):
        expires = self.settings["evict_filter_value"] > 0
        return self.clock - self.stamps[key] if expires else None


def expected(shards):
    table = reader.Table(shards[0].dtype, shards[0].shape, shards[0].settings)
    table.clock = max(shard.clock for shard in shards)
    table.updates = max(shard.updates for shard in shards)
    for shard in shards:
        for key, row in shard.values.items():
            parts = stored(table.dtype, row), shard.states[key].tobytes()
            table.rows[key] = reader.Row(*parts, shard.age(key))
        for key, count in shard.counts.items():
            table.counts[key] = reader.Count(count, shard.age(key))
    return table

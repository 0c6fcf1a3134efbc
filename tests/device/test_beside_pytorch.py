"""A CUDA device in one process with PyTorch, on its memory and its streams."""

import multiprocessing
import unittest
from concurrent.futures import ThreadPoolExecutor

from guest import SGD, Guest, group_by_row, torch

ROWS, DIM, IDS = 1000, 48, 6000


def whole_numbers(*shape):
    """Their sums are exact, so PyTorch's order of addition does not matter."""
    return torch.randint(-100, 100, shape, device="cuda").float()


def keep_the_stream_busy():
    """What comes next runs late, so a kernel on any other stream would overtake it."""
    square = torch.ones(8192, 8192, device="cuda")
    for _ in range(3):
        square @ square


def train_one_step():
    torch.manual_seed(1)
    values, gradients = whole_numbers(ROWS, DIM), whole_numbers(IDS, DIM)
    slots = (torch.rand(IDS, device="cuda") ** 4 * (ROWS - 1)).int()
    starts = torch.tensor([0, 0, 7, 500, IDS], dtype=torch.int32, device="cuda")
    groups = group_by_row(slots)
    with Guest(ROWS, DIM, IDS, optimizer=SGD, lr=0.5) as guest:
        keep_the_stream_busy()
        guest.values.copy_(values)
        gathered = guest.gather(slots)
        pooled = guest.pool(slots, starts)
        guest.update(groups, gradients)
        updated = guest.values.clone()
    bags = torch.nn.functional.embedding_bag(slots, values, starts[:-1], mode="sum")
    assert torch.equal(gathered, values[slots])
    assert torch.equal(pooled, bags)
    assert torch.equal(updated, values.index_add(0, slots, gradients, alpha=-0.5))


def open_before_pytorch_starts():
    assert not torch.cuda.is_initialized()
    with Guest(1, DIM, 1) as guest:
        guest.values.fill_(2)
    assert guest.values.sum().item() == 2 * DIM
    train_one_step()


class BesidePyTorch(unittest.TestCase):
    def test_works_in_order_on_the_default_stream(self):
        train_one_step()

    def test_works_in_order_on_a_side_stream(self):
        with torch.cuda.stream(torch.cuda.Stream()):
            train_one_step()

    def test_works_on_another_thread(self):
        with ThreadPoolExecutor() as threads:
            threads.submit(train_one_step).result()

    def test_closing_a_device_that_was_opened_first_leaves_pytorch_working(self):
        fresh = multiprocessing.get_context("spawn")
        child = fresh.Process(target=open_before_pytorch_starts)
        child.start()
        child.join()
        self.assertEqual(child.exitcode, 0)


if __name__ == "__main__":
    unittest.main()

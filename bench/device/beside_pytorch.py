"""Times lookups beside PyTorch's own, on the same rows and ids, and compares the results."""

import statistics
from collections.abc import Callable, Sequence

from guest import Guest, torch

ROWS, IDS, BATCHES = 5_000_000, 1_000_000, 7
HEAD_START_CYCLES = 30_000_000

Batches = Sequence[torch.Tensor]
Operation = Callable[[torch.Tensor], torch.Tensor]


def draw_batches(exponent: float) -> Batches:
    """Slots by Zipf's law, with the hot rows scattered. An exponent of 0 is uniform."""
    ranks = torch.arange(1, ROWS + 1, dtype=torch.float64, device="cuda")
    weights = ranks.pow(-exponent).cumsum(0)
    goals = torch.rand(BATCHES, IDS, dtype=torch.float64, device="cuda") * weights[-1]
    slots = torch.randperm(ROWS, device="cuda").int()
    return slots[torch.searchsorted(weights, goals)].unbind()


def milliseconds(operation: Operation, batches: Batches) -> float:
    """The median of the second round."""
    # The device waits until all is queued, so that Python's own time is not counted.
    torch.cuda._sleep(HEAD_START_CYCLES)
    marks = []
    for batch in 2 * batches:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        operation(batch)
        end.record()
        marks.append((start, end))
    torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(end) for start, end in marks[-BATCHES:])


def compare(ours: Operation, theirs: Operation, batches: Batches) -> str:
    if not all(torch.equal(ours(batch), theirs(batch)) for batch in batches):
        raise SystemExit("the results differ from PyTorch's")
    return f"{milliseconds(ours, batches):.3f} ({milliseconds(theirs, batches):.3f})"


def compare_gather(guest: Guest, batches: Batches) -> str:
    return compare(
        guest.gather,
        lambda slots: torch.nn.functional.embedding(slots, guest.values),
        batches,
    )


def compare_pooling(guest: Guest, batches: Batches, bag: int) -> str:
    starts = torch.arange(0, IDS + 1, bag, dtype=torch.int32, device="cuda")
    return compare(
        lambda slots: guest.pool(slots, starts),
        lambda slots: torch.nn.functional.embedding_bag(
            slots, guest.values, starts[:-1], mode="sum"
        ),
        batches,
    )


def main() -> None:
    torch.manual_seed(1)
    skews = {"Zipf 1.05": draw_batches(1.05), "uniform": draw_batches(0)}
    print(f"Milliseconds, with those of PyTorch {torch.__version__} in brackets:\n")
    print("| Table | Ids | Gather | Pool, bags of 20 | Pool, bags of 1000 |")
    print("|---|---|---|---|---|")
    for dim in 128, 16:
        with Guest(ROWS, dim, IDS) as guest:
            # Whole numbers have exact sums, in any order.
            guest.values.random_(-1000, 1000)
            for name, batches in skews.items():
                cells = [compare_gather(guest, batches)]
                cells += [compare_pooling(guest, batches, bag) for bag in (20, 1000)]
                print(f"| dim {dim}, float32 | {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()

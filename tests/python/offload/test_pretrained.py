"""Twenty steps on a real language model, whose folder STEPWELL_TEST_MODEL names."""

import json
import multiprocessing
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
from tests.python.offload.support import assert_same_bits

import stepwell as sw
import stepwell.torch as swt

MODEL = os.environ.get("STEPWELL_TEST_MODEL")
STEPS, SAVED_AFTER, KILLED_AFTER, SHAPE = 20, 10, 12, (2, 128)

pytestmark = pytest.mark.skipif(not MODEL, reason="STEPWELL_TEST_MODEL is not set")


def from_pretrained(folder):
    kind = pytest.importorskip("transformers").AutoModelForCausalLM
    return kind.from_pretrained(folder, dtype=torch.float32)


def start(share):
    """`share` is the budget over the weights, gradients and state; None for plain PyTorch."""
    if share is None:
        model = from_pretrained(MODEL)
        return model, torch.optim.AdamW(model.parameters(), lr=2e-5)
    transformers = pytest.importorskip("transformers")
    config = transformers.AutoConfig.from_pretrained(MODEL)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    budget = int(share * 4 * sum(parameter.nbytes for parameter in model.parameters()))
    swt.offload(model, context=sw.Context(offload_cpu_size=budget), weights=MODEL)
    return model, swt.AdamW(model.parameters(), lr=2e-5)


def fine_tune(folder, share, killed=False):
    tokenizer = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(MODEL)
    text = torch.tensor(tokenizer.encode((Path(__file__).parents[3] / "LICENSE").read_text()))
    batches = text.unfold(0, *[SHAPE[0] * SHAPE[1]] * 2).view(-1, *SHAPE)
    model, optimizer = start(share)
    losses = swt.load(folder / "run", model, optimizer) if (folder / "run").exists() else []
    while len(losses) < STEPS:
        batch = batches[len(losses) % len(batches)]
        loss = model(batch, labels=batch).loss
        loss.backward()
        if share is None:
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        else:
            swt.clip_grad_norm_(model, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        if killed and len(losses) == SAVED_AFTER:
            swt.save(folder / "run", model, optimizer, extra=losses)
        if killed and len(losses) == KILLED_AFTER:
            os.kill(os.getpid(), signal.SIGKILL)
    swt.save_weights(folder / "tuned", model)
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    (folder / "result").write_text(json.dumps({"losses": losses, "peak_mib": int(peak) // 1024}))


def run(folder, *arguments):
    """Its result, or None if it was killed."""
    folder.mkdir(exist_ok=True)
    spawning = multiprocessing.get_context("spawn")
    process = spawning.Process(target=fine_tune, args=(folder, *arguments))
    process.start()
    process.join()
    if process.exitcode == -signal.SIGKILL:
        return None
    assert process.exitcode == 0
    return json.loads((folder / "result").read_text())


def test_a_quarter_budget_and_a_kill_change_no_bit(tmp_path):
    plain, roomy = run(tmp_path / "plain", None), run(tmp_path / "roomy", 2)
    assert run(tmp_path / "quarter", 1 / 4, True) is None
    assert (tmp_path / "quarter" / "run").exists()
    quarter = run(tmp_path / "quarter", 1 / 4)
    print(json.dumps({"plain": plain, "roomy": roomy, "quarter": quarter}))

    assert quarter["losses"] == roomy["losses"]
    assert quarter["losses"] == pytest.approx(plain["losses"], rel=1e-4)
    assert quarter["peak_mib"] < plain["peak_mib"] / 2
    tuned = {
        name: from_pretrained(tmp_path / name / "tuned").state_dict()
        for name in ("plain", "roomy", "quarter")
    }
    assert_same_bits(tuned["quarter"], tuned["roomy"])
    # Where a gradient is all rounding error, so is AdamW's step.
    base = from_pretrained(MODEL).state_dict()
    learned = sum((tuned["plain"][name] - base[name]).abs().sum() for name in base)
    error = sum((tuned["plain"][name] - tuned["quarter"][name]).abs().sum() for name in base)
    assert error < learned / 1000
    shutil.rmtree(tmp_path)

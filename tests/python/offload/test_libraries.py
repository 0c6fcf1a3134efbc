"""PEFT, the Trainer, DDP and PyTorch's compiler work, and FSDP is refused."""

import pytest
import torch
import torch.distributed as dist
from tests.python.distributed.team import Team, rank
from tests.python.offload.support import (
    ROOMY,
    TINY,
    VOCABULARY,
    adamw,
    assert_like_plain,
    assert_same_bits,
    context,
    gpt2,
    llama,
    loss_of,
    mlp,
    tokens,
    train,
    weights,
)
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import stepwell.torch as swt


def with_lora(model, **options):
    peft = pytest.importorskip("peft")
    transposed = model.config.model_type == "gpt2"
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=4, fan_in_fan_out=transposed, **options)
    return peft.get_peft_model(model, config)


def tune_and_merge(model, make):
    losses = train(model, make([p for p in model.parameters() if p.requires_grad]))
    model.eval()
    with model.disable_adapter():
        losses.append(loss_of(model).item())
    losses.append(loss_of(model).item())
    text = model.generate(tokens(shape=(1, 4)), max_new_tokens=2, pad_token_id=0)
    merged = loss_of(model.merge_and_unload()).item()
    assert merged == pytest.approx(losses[-1], abs=1e-5) != losses[-2]
    return losses, text


@pytest.mark.parametrize("build", [llama, gpt2])
def test_a_lora_model_is_offloaded_tuned_and_merged(build):
    assert_like_plain(lambda: with_lora(build()), tune_and_merge)


@pytest.mark.parametrize("options", [{}, {"use_dora": True, "modules_to_save": ["norm"]}])
def test_an_offloaded_model_gets_lora_and_is_still_offloaded_when_merged(options):
    model = assert_like_plain(
        llama, lambda model, make: tune_and_merge(with_lora(model, **options), make)
    )
    assert nn.Parameter not in {type(parameter) for parameter in model.parameters()}


def test_offloading_again_takes_what_has_been_added():
    budgets = context()
    model = with_lora(swt.offload(llama(), context=budgets))
    swt.offload(model)
    assert budgets.stats()["tensor_bytes"] == sum(p.nbytes for p in model.parameters())
    with pytest.raises(ValueError, match="another context"):
        swt.offload(model, context=context())


def test_the_vocabulary_can_grow():
    def run(model, make):
        model.resize_token_embeddings(VOCABULARY + 8, mean_resizing=False)
        assert model.lm_head.weight is model.model.embed_tokens.weight
        return train(model, make(model.parameters()), 2)

    assert_like_plain(llama, run)


def test_the_trainer_trains_and_evaluates(tmp_path):
    transformers = pytest.importorskip("transformers")
    rows = [{"input_ids": row, "labels": row} for row in tokens(shape=(8, 32))]
    arguments = transformers.TrainingArguments(
        tmp_path,
        max_steps=2,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        save_strategy="no",
        use_cpu=True,
        disable_tqdm=True,
    )

    def run(model, make):
        optimizers = make(model.parameters()), None
        trainer = transformers.Trainer(model, arguments, train_dataset=rows, optimizers=optimizers)
        return trainer.train().training_loss, trainer.evaluate(rows)["eval_loss"]

    assert_like_plain(llama, run)


@pytest.mark.parametrize("lora", [False, True])
def test_the_trainer_resumes_from_its_own_checkpoint_bit_for_bit(tmp_path, lora):
    transformers = pytest.importorskip("transformers")
    rows = [{"input_ids": row, "labels": row} for row in tokens(shape=(2, 8))]
    arguments = transformers.TrainingArguments(
        tmp_path, max_steps=2, save_steps=1, use_cpu=True, disable_tqdm=True
    )

    def run(checkpoint):
        model = swt.offload(with_lora(llama()) if lora else llama(), context=context())
        optimizers = adamw(model.parameters()), None
        trainer = transformers.Trainer(model, arguments, train_dataset=rows, optimizers=optimizers)
        trainer.train(checkpoint)
        return weights(model)

    assert_same_bits(run(None), run(str(tmp_path / "checkpoint-1")))


def test_a_model_that_accelerate_has_placed_is_refused():
    model = pytest.importorskip("accelerate").cpu_offload(mlp(layers=1), "cpu")
    with pytest.raises(TypeError, match=r"placed by accelerate.*weights="):
        swt.offload(model)


def test_compiled_code_runs_an_offloaded_model_and_uses_its_parameters():
    def run(model, make):
        optimizer = make(model.parameters())

        @torch.compile(backend="eager")
        def loss(batch):
            return (model(batch) @ model[-1].weight).square().mean()

        torch.compiler.reset()
        loss(tokens()).backward()
        optimizer.step()
        optimizer.zero_grad()
        return train(torch.compile(model, backend="eager"), optimizer, 2)

    assert_like_plain(mlp, run)


@pytest.fixture(scope="module")
def pair():
    team = Team(2)
    yield team
    team.close()


def train_in_parallel(budget, bucket_views):
    model = mlp()
    with torch.no_grad():
        model[1].weight += rank()  # DDP gives every rank the first one's.
    if budget:
        swt.offload(model, context=context(budget))
    parallel = DistributedDataParallel(model, gradient_as_bucket_view=bucket_views)
    optimizer = adamw(model.parameters(), swt.AdamW if budget else torch.optim.AdamW)
    for step in range(3):
        with parallel.no_sync():
            loss_of(parallel, 100 * rank() + step).backward()
        train(parallel, optimizer, 1, 100 * rank() + step + 10)
    return {name: values.numpy() for name, values in weights(model).items()}


@pytest.mark.parametrize("bucket_views", [False, True])
def test_ddp_averages_offloaded_gradients(pair, bucket_views):
    tiny, roomy, plain = (
        pair.run(train_in_parallel, budget, bucket_views) for budget in (TINY, ROOMY, None)
    )
    assert_same_bits(tiny[0], tiny[1])
    assert_same_bits(tiny, roomy)
    torch.testing.assert_close(tiny, plain)


def average_by_hand(budget):
    model = swt.offload(mlp(), context=context(budget)) if budget else mlp()
    optimizer, first = adamw(model.parameters()), model[1].weight.data
    (dist.recv if rank() else dist.send)(first.add_(1 - rank()), 1 - rank())
    loss_of(model, rank()).backward()
    works = [dist.all_reduce(p.grad, async_op=True) for p in model.parameters()]
    for work in works:
        work.wait()
    optimizer.step()
    dist.all_gather(list(first.chunk(2)), first.chunk(2)[rank()].mul_(2.0 + rank()))
    return {name: values.numpy() for name, values in weights(model).items()}


def test_collectives_take_offloaded_tensors_and_may_all_be_under_way_at_once(pair):
    tiny, plain = (pair.run(average_by_hand, budget) for budget in (TINY, None))
    assert_same_bits(tiny[0], tiny[1])
    assert_same_bits(tiny, plain)


def combine(other, offloads_first):
    from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
    from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

    mesh = dist.init_device_mesh("cpu", (2,))
    wrap = {
        "ddp": DistributedDataParallel,
        "fsdp1": lambda model: FullyShardedDataParallel(model, device_id=torch.device("cpu")),
        "fsdp2": lambda model: fully_shard(model, mesh=mesh),
        "tensor": lambda model: parallelize_module(
            model, mesh, {"3": ColwiseParallel()}, src_data_rank=None
        ),
    }[other]
    with pytest.raises(TypeError) as error:
        if offloads_first:
            loss_of(wrap(swt.offload(mlp(layers=1))))
        else:
            swt.offload(wrap(mlp(layers=1)))
    return str(error.value)


@pytest.mark.parametrize("offloads_first", [False, True])
@pytest.mark.parametrize(
    ("other", "name"), [("fsdp1", "FSDP"), ("fsdp2", "FSDP"), ("tensor", "DTensor")]
)
def test_sharding_is_refused_by_name_in_either_order(pair, other, name, offloads_first):
    for message in pair.run(combine, other, offloads_first):
        assert name in message
        assert "not supported" in message


def test_ddp_must_come_second(pair):
    assert "offload the model first" in pair.run(combine, "ddp", False)[0]

"""What we are measured against: the paper's recipe as a plain loop, Avalanche, and Hugging Face's Trainer."""

import tempfile
import warnings

import timm
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchvision import transforms
from transformers import AutoConfig, AutoModel, AutoTokenizer, DataCollatorWithPadding, Trainer, TrainingArguments
from transformers.trainer_callback import PrinterCallback
from transformers.utils.logging import disable_progress_bar

from ll_pretrain.models.devices import find_hardware

with warnings.catch_warnings(action="ignore"):
    from avalanche.benchmarks import benchmark_from_datasets, task_incremental_benchmark, with_classes_timeline
    from avalanche.benchmarks.utils import as_classification_dataset
    from avalanche.evaluation.metrics import accuracy_metrics, loss_metrics
    from avalanche.models import MultiHeadClassifier, MultiTaskModule
    from avalanche.training.plugins import EvaluationPlugin, EWCPlugin, ReplayPlugin
    from avalanche.training.supervised import Naive


disable_progress_bar()
DEVICE, PRECISION = find_hardware()


class FirstToken(nn.Module):
    """Takes token ids and their mask stacked as one tensor, which is what Avalanche can carry."""

    def __init__(self, name, init="pretrained"):
        super().__init__()
        self.net = (
            AutoModel.from_pretrained(name)
            if init == "pretrained"
            else AutoModel.from_config(AutoConfig.from_pretrained(name))
        )
        self.width = self.net.config.hidden_size

    def forward(self, x):
        return self.net(input_ids=x[:, 0], attention_mask=x[:, 1]).last_hidden_state[:, 0]


def padded_texts(name, split):
    options = {"padding": "max_length", "truncation": True, "max_length": 128, "return_tensors": "pt"}
    encoded = AutoTokenizer.from_pretrained(name)(list(split.inputs), **options)
    data = TensorDataset(torch.stack([encoded["input_ids"], encoded["attention_mask"]], 1), torch.tensor(split.targets))
    data.targets = split.targets.tolist()
    return data


class ResizedImages(Dataset):
    def __init__(self, split):
        self.images, self.targets = split.inputs, split.targets.tolist()
        normalise = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
        self.prepare = transforms.Compose([transforms.Resize(224), transforms.ToTensor(), normalise])

    def __len__(self):
        return len(self.targets)

    def __getitem__(self, row):
        return self.prepare(Image.fromarray(self.images[row])), self.targets[row]


def paper_setup(name, split, classes):
    """The model, its optimiser, the rows and the batch size of Mehta et al.'s Appendix A."""
    if split.inputs.ndim == 4:
        model = timm.create_model(name, pretrained=True, num_classes=classes).to(DEVICE)
        return model, torch.optim.SGD(model.parameters(), 0.01), ResizedImages(split), 10
    encoder = FirstToken(name)
    model = nn.Sequential(encoder, nn.Linear(encoder.width, classes)).to(DEVICE)
    return model, torch.optim.Adam(model.parameters(), 2e-5), padded_texts(name, split), 32


def recipe(name, split, classes):
    model, optimizer, data, batch_size = paper_setup(name, split, classes)

    def train():
        model.train()
        for x, y in DataLoader(data, batch_size):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x.to(DEVICE)), y.to(DEVICE)).backward()
            optimizer.step()

    return train


def _strategy(model, optimizer, batch_size, plugins=()):
    with warnings.catch_warnings(action="ignore"):
        evaluator = EvaluationPlugin(accuracy_metrics(experience=True), loss_metrics(experience=True), loggers=[])
    sizes = {"train_mb_size": batch_size, "eval_mb_size": 4 * batch_size}
    return Naive(
        model=model,
        optimizer=optimizer,
        criterion=nn.CrossEntropyLoss(),
        device=DEVICE,
        evaluator=evaluator,
        plugins=list(plugins),
        **sizes,
    )


def avalanche(name, split, classes):
    model, optimizer, data, batch_size = paper_setup(name, split, classes)
    experience = benchmark_from_datasets(train=[as_classification_dataset(data)]).train_stream[0]
    strategy = _strategy(model, optimizer, batch_size)
    return lambda: strategy.train(experience, shuffle=False)


class _WithLoss(nn.Module):
    def __init__(self, name, classes):
        super().__init__()
        self.encoder = FirstToken(name)
        self.head = nn.Linear(self.encoder.width, classes)

    def forward(self, input_ids, attention_mask, labels):
        logits = self.head(self.encoder(torch.stack([input_ids, attention_mask], 1)))
        return {"loss": nn.functional.cross_entropy(logits, labels)}


def trainer(name, split, classes):
    """Dynamic padding, mixed precision and fused Adam; no clipping, logging or saving."""
    tokenizer, model = AutoTokenizer.from_pretrained(name), _WithLoss(name, classes)
    encoded = tokenizer(list(split.inputs), truncation=True, max_length=128)["input_ids"]
    rows = [{"input_ids": ids, "labels": int(target)} for ids, target in zip(encoded, split.targets, strict=True)]
    arguments = TrainingArguments(
        tempfile.gettempdir(),
        per_device_train_batch_size=32,
        num_train_epochs=1,
        learning_rate=2e-5,
        max_grad_norm=0,
        bf16=PRECISION == "bf16",
        fp16=PRECISION == "fp16",
        optim="adamw_torch_fused",
        use_cpu=DEVICE.type == "cpu",
        train_sampling_strategy="sequential",
        save_strategy="no",
        logging_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    runner = Trainer(model, arguments, DataCollatorWithPadding(tokenizer), rows)
    runner.remove_callback(PrinterCallback)
    return runner.train


class _MultiHead(MultiTaskModule):
    def __init__(self, name, init):
        super().__init__()
        self.encoder = FirstToken(name, init)
        self.heads = MultiHeadClassifier(self.encoder.width, masking=False)

    def forward(self, x, task_labels):
        return self.heads(self.encoder(x), task_labels)


class _SampledEWC(EWCPlugin):
    """Takes the Fisher information over 200 rows, as ours does, and not over the whole task."""

    def compute_importances(self, model, criterion, optimizer, dataset, *more, **options):
        sample = dataset.subset(torch.randperm(len(dataset))[:200].tolist())
        return super().compute_importances(model, criterion, optimizer, sample, *more, **options)


def avalanche_study(name, tasks, inits, seeds, lr):
    """Fine-tuning, EWC and replay, scoring every task so far after each. Returns the mean learning accuracy."""
    streams = {
        split: [as_classification_dataset(padded_texts(name, task.splits[split])) for task in tasks]
        for split in ("train", "test")
    }
    benchmark = with_classes_timeline(task_incremental_benchmark(benchmark_from_datasets(**streams), True))
    classes, learned = [len(task.labels) for task in tasks], []
    for init in inits:
        for seed in seeds:
            replay = ReplayPlugin(sum(classes))
            for plugins in ([], [_SampledEWC(50)], [replay]):
                torch.manual_seed(seed)
                model = _MultiHead(name, init).to(DEVICE)
                strategy = _strategy(model, torch.optim.Adam(model.parameters(), lr), 32, plugins)
                for k, experience in enumerate(benchmark.train_stream):
                    replay.batch_size_mem = sum(classes[:k])  # as many rows as we replay
                    strategy.train(experience)
                    scores = strategy.eval(benchmark.test_stream[: k + 1])
                    learned += [v for key, v in scores.items() if key.startswith("Top1") and key.endswith(f"Exp{k:03}")]
    return sum(learned) / len(learned)

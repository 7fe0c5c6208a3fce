import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ll_pretrain as llp
from ll_pretrain.data.benchmarks import corpora
from ll_pretrain.data.benchmarks.corpora import CORPORA, MissingCorpus, sentence_order_pairs
from ll_pretrain.data.benchmarks.sequences import BENCHMARKS
from ll_pretrain.data.hub import hub_tables
from ll_pretrain.data.sampling import hold_out, stratified_sample
from ll_pretrain.data.task import Split

class_sizes = st.lists(st.integers(1, 60), min_size=2, max_size=6)


@pytest.fixture
def data(tmp_path, monkeypatch):
    """Makes a corpus's folder."""
    monkeypatch.setenv("LL_PRETRAIN_DATA", str(tmp_path))
    return lambda name: (tmp_path / name).mkdir() or tmp_path / name


@pytest.fixture(autouse=True)
def no_hub(monkeypatch):
    def unreachable(hub_id):
        raise ConnectionError("no route")

    monkeypatch.setattr(corpora, "hub_tables", unreachable)


def only_task(name, **options):
    (task,) = llp.benchmark(name, **options).sequence(1)
    return task


def labelled(task, split):
    return [task.labels[target] for target in task.splits[split].targets]


@given(class_sizes, st.floats(0.05, 1), st.integers(0, 99))
def test_a_sample_keeps_the_classes_in_proportion(sizes, share, seed):
    targets = np.repeat(np.arange(len(sizes)), sizes)
    size = max(1, int(share * len(targets)))
    chosen = stratified_sample(targets, size, seed)
    assert len(set(chosen)) == size
    assert np.array_equal(chosen, stratified_sample(targets, size, seed))
    counts, fair = np.bincount(targets[chosen], minlength=len(sizes)), np.array(sizes) * size / len(targets)
    assert (np.abs(counts - fair) <= 1 + len(sizes) * np.array(sizes) / len(targets)).all()


@given(st.lists(st.tuples(st.sampled_from("abcdefghijkl"), st.integers(0, 2)), min_size=2), st.integers(0, 20))
def test_holding_out_parts_no_identical_texts_and_empties_no_class(rows, size):
    texts, targets = (
        np.array(column, dtype=kind) for column, kind in zip(zip(*rows, strict=True), (object, int), strict=True)
    )
    kept, held = hold_out(Split(texts, targets, np.arange(len(rows))), size, seed=0)
    assert sorted([*kept.rows, *held.rows]) == list(range(len(rows)))
    assert len(held) <= size
    assert not set(kept.inputs) & set(held.inputs)
    assert set(kept.targets) == set(targets)


def test_split_digits_uses_every_digit_once(tmp_path):
    from sklearn.datasets import load_digits

    digits, benchmark = load_digits(), llp.benchmark("split-digits")
    benchmark.save_indices(tmp_path / "rows.json", seeds=[1])
    saved = json.loads((tmp_path / "rows.json").read_text())["1"]
    assert sorted(row for task in saved.values() for rows in task.values() for row in rows) == list(range(1797))
    for task in benchmark.sequence(1):
        assert labelled(task, "test") == [str(digit) for digit in digits.target[saved[task.name]["test"]]]
        assert np.allclose(task.test.inputs[..., 0] / 255, digits.images[task.test.rows] / 16, atol=0.01)


def test_the_five_image_orders_are_the_paper_s():
    assert [" ".join(name for name, _ in BENCHMARKS["5-dataset"].parts(seed)) for seed in range(1, 6)] == [
        "svhn notmnist fashion_mnist cifar10 mnist",
        "svhn mnist notmnist fashion_mnist cifar10",
        "cifar10 svhn notmnist fashion_mnist mnist",
        "notmnist fashion_mnist cifar10 svhn mnist",
        "cifar10 mnist notmnist svhn fashion_mnist",
    ]


@pytest.mark.corpora
@pytest.mark.parametrize(
    ("name", "tasks", "classes"),
    [
        ("split-cifar50", 5, 50),
        ("split-cifar100", 20, 100),
        ("5-dataset", 5, 50),
        ("5-dataset-nlp", 3, 23),
        ("15-dataset-nlp", 10, 25),
        ("split-dbpedia", 7, 14),
        ("5-dataset-open", 5, 31),
        ("arora-4", 4, 15),
    ],
)
def test_every_benchmark_builds_five_sequences_from_the_real_corpora(name, tasks, classes):
    benchmark = llp.benchmark(name, train_size=100, test_size=50, skip_missing=True)
    sequences = [benchmark.sequence(seed) for seed in range(1, 6)]
    assert len({tuple(task.name for task in sequence) for sequence in sequences}) > 2
    for sequence in sequences:
        assert len(sequence) >= tasks  # more, where the corpora that cannot be shared are present too
        assert len(sequence) > tasks or sum(len(task.labels) for task in sequence) == classes
        assert {(len(task.train), len(task.test)) for task in sequence} == {(100, 50)}


@pytest.mark.corpora
def test_arora_s_splits_and_majority_scores():
    tasks = llp.benchmark("arora-4").sequence(1)
    sizes = [(task.name, len(task.train) + len(task.validation), len(task.test), task.metric) for task in tasks]
    assert sizes == [
        ("trec", 5452, 500, "accuracy"),
        ("subj", 9000, 1000, "accuracy"),
        ("cola", 8551, 527, "mcc"),
        ("sst5", 8544, 1101, "accuracy"),
    ]
    assert [task.majority for task in tasks] == pytest.approx([0.188, 0.5, 0, 0.2534], abs=1e-4)


@pytest.mark.corpora
def test_complete_corpora_have_the_sizes_of_table_4():
    tasks = {task.name: task for task in llp.benchmark("15-dataset-nlp", skip_missing=True).sequence(1)}
    sizes = {name: [len(split) for split in tasks[name].splits.values()] for name in ("cola", "sst2", "emotion")}
    assert sizes == {"cola": [7695, 856, 1043], "sst2": [9971, 873, 872], "emotion": [9600, 2000, 2000]}


def test_a_missing_corpus_is_an_error_or_is_named(data):
    with pytest.raises(MissingCorpus, match=r"community-datasets/yahoo_answers_topics.*LL_PRETRAIN_DATA/yahoo"):
        llp.benchmark("split-yahooqa", skip_missing=True)
    with pytest.raises(MissingCorpus, match="LDC2019T05"):
        llp.benchmark("pdtb3l1")
    frame = pd.DataFrame({"text": [f"review {k}" for k in range(50)], "label": np.arange(50) % 5})
    folder = data("yelp")
    for split in ("train", "test"):
        frame.to_parquet(folder / f"{split}.parquet")
    with pytest.raises(MissingCorpus, match="skip_missing=True"):
        llp.benchmark("5-dataset-nlp")
    rest = llp.benchmark("5-dataset-nlp", skip_missing=True)
    (yelp,) = rest.sequence(1)
    assert "ag_news, dbpedia, amazon, yahoo" in rest.notes[0]
    assert "45 of 115,000 train rows" in yelp.notes[0]
    assert (yelp.test.inputs[4], labelled(yelp, "test")[4]) == ("review 4", "5 stars")
    with pytest.raises(llp.UserError, match="too small"):
        llp.benchmark("5-dataset-nlp", skip_missing=True, exact=True).sequence(1)


def test_split_yahooqa_through_the_hub_s_loader(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(corpora, "hub_tables", hub_tables)  # the real loader, over a local stand-in for the hub
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    topics = CORPORA["yahoo"].labels
    rows = {"id": range(100), "topic": np.arange(100) % 10, "question_title": [f"t{k}" for k in range(100)]}
    rows |= {"question_content": ["c"] * 100, "best_answer": ["a"] * 100}
    for split in ("train", "test"):
        table = datasets.Dataset.from_dict(rows).cast_column("topic", datasets.ClassLabel(names=list(topics)))
        table.to_parquet(tmp_path / "hub" / f"{split}.parquet")
    monkeypatch.setitem(CORPORA, "yahoo", replace(CORPORA["yahoo"], hub=str(tmp_path / "hub")))

    tasks = llp.benchmark("split-yahooqa").sequence(1)
    assert {task.labels for task in tasks} == {topics[k : k + 2] for k in range(0, 10, 2)}
    health = next(task for task in tasks if "Health" in task.labels)
    assert (health.test.inputs[0], labelled(health, "test")[0]) == ("t2 c a", "Health")


def test_aac_in_its_release_s_format(data):
    folder, header = data("aac"), "topic\tretrievedUrl\tarchivedUrl\tsentenceHash\tsentence\tannotation\tset\n"
    for topic, label in [("abortion", "NoArgument"), ("cloning", "Argument_against")]:
        rows = [f'{topic}\tu\tu\th\t" It is {split}\t{label}\t{split}\n' for split in ("train", "val", "test")]
        (folder / f"{topic}.tsv").write_text(header + "".join(rows))
    task = only_task("aac")
    assert task.validation.inputs.tolist() == [["abortion", '" It is val'], ["cloning", '" It is val']]
    assert labelled(task, "test") == ["NoArgument", "Argument_against"]


def test_pdtb_in_the_format_of_kim_et_al(data):
    folder = data("pdtb3l1")
    train = "idx split section file_number label category arg1 arg2 conn full_sense"
    held = "idx split section file_number label1 label2 category arg1 arg2 conn1 full_sense1 conn2 full_sense2"
    rows = [f'0 train 02 wsj {sense} Implicit "a b so x' for sense in ("Temporal", "Expansion")]
    (folder / "train.tsv").write_text("\n".join([train, *rows]).replace(" ", "\t"))
    for name in ("dev", "test"):
        row = f"0 {name} 00 wsj Comparison None Implicit None {name} but x None None"
        (folder / f"{name}.tsv").write_text(f"{held}\n{row}\n".replace(" ", "\t"))
    task = only_task("pdtb3l1")
    assert (task.train.inputs[0].tolist(), labelled(task, "train")) == (['"a', "b"], ["Temporal", "Expansion"])
    assert (task.test.inputs.tolist(), labelled(task, "test")) == ([["None", "test"]], ["Comparison"])


def test_disconn8_as_a_prepared_tsv(data):
    folder = data("disconn8")
    for name in ("train", "dev", "test"):
        (folder / f"{name}.tsv").write_text("arg1\targ2\tlabel\nit rained\twe left\tBut\nwe left\tit rained\tbecause\n")
    assert labelled(only_task("disconn8"), "test") == ["but", "because"]
    (folder / "test.tsv").write_text("arg1\targ2\tlabel\na\tb\thowever\n")
    with pytest.raises(llp.UserError, match="however"):
        only_task("disconn8")


def test_decomp_keeps_only_its_own_rows_of_the_release(data):
    folder = data("decomp")
    rows = [
        {"pair-id": k, "context": "007", "hypothesis": f"h{k}", "label": ["entailed", "not-entailed"][k % 2]}
        for k in range(3)
    ]
    about = [{"pair-id": k, "corpus": corpus} for k, corpus in enumerate(["UW", "Decomp", "Decomp"])]
    for name in ("train", "dev", "test"):
        (folder / name).mkdir()
        (folder / name / "recast_factuality_data.json").write_text(json.dumps(rows))
        (folder / name / "recast_factuality_metadata.json").write_text(json.dumps(about))
    task = only_task("decomp")
    assert task.test.inputs.tolist() == [["007", "h1"], ["007", "h2"]]
    assert labelled(task, "test") == ["not-entailed", "entailed"]


def test_rocbso_swaps_half_of_its_neighbouring_sentences():
    pairs = sentence_order_pairs(pd.DataFrame({f"sentence{k}": 10 * np.arange(100) + k for k in range(1, 6)}))
    assert list(pairs["second"] - pairs["first"]) == [-1 if swapped else 1 for swapped in pairs["label"]]
    assert pairs["label"].sum() == 50


def test_the_hub_s_trec_is_read_by_its_original_label_names(data):
    frame = pd.DataFrame(
        {"text": ["a", "b"], "label": [7, 9], "label_coarse": [0, 1], "label_coarse_original": ["DESC", "ENTY"]}
    )
    folder = data("trec")
    for split in ("train", "test"):
        frame.to_parquet(folder / f"{split}.parquet")
    assert labelled(only_task("trec"), "test") == ["DESC", "ENTY"]

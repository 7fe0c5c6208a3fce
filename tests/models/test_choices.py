"""A model's choices are those of lm-evaluation-harness's rules, though each question is read once."""

import json
import math
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, processors
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

import ll_pretrain as llp
from ll_pretrain.data.questions import Question, Questions, last_word
from ll_pretrain.models.choices import accuracies, answers, tokenised
from ll_pretrain.models.continuations import Continuation, Tree, honours_trees, score_continuations
from ll_pretrain.testing.models import tiny_language_model
from ll_pretrain.testing.tasks import TOY_WORDS

PYTHIA = "EleutherAI/pythia-70m"
MIXTURE = {"num_local_experts": 3, "num_experts_per_tok": 2}
# Each architecture with its settings, and whether it can read a tree.
ARCHITECTURES = {
    "llama": ({}, True),
    "gpt2": ({}, True),
    "gpt_neox": ({}, True),
    "opt": ({"ffn_dim": 32, "word_embed_proj_dim": 16, "init_std": 0.2, "pad_token_id": 0}, True),
    "gemma2": ({"final_logit_softcapping": 0.5, "sliding_window": 36}, True),  # it caps its logits
    "mistral": ({"sliding_window": 6}, True),  # whose window is shorter than any tree
    "gpt_neo": ({"attention_types": [[["global", "local"], 1]], "window_size": 36}, True),
    "mixtral": (MIXTURE, True),
    "bloom": ({}, False),
    "mpt": ({}, False),
    "mamba": ({"state_size": 4}, False),
    "lfm2": ({"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False}, False),
}


def opened(folder):
    return AutoModelForCausalLM.from_pretrained(folder).eval(), AutoTokenizer.from_pretrained(folder)


def made_up(count=12, longest=45):
    rng = np.random.default_rng(0)

    def words(most):
        return " ".join(rng.choice(TOY_WORDS[:8], rng.integers(1, most)))

    items = []
    for row in range(count):
        choices = tuple(dict.fromkeys([words(5), words(5), "w9", "w9 w10", "w11"]))
        items.append(Question("", words(longest), choices, int(rng.integers(len(choices))), row))
    return Questions("made up", tuple(items))


@torch.no_grad()
def one_by_one(net, tokenizer, question, most=64):
    """Each choice's log-likelihood, from a pass of its own with all its logits."""
    found = []
    for choice in question.choices:
        context = tokenizer(question.context)["input_ids"]
        own = tokenizer(f"{question.context} {choice}")["input_ids"][len(context) :]
        ids = torch.tensor([(context + own)[-most - 1 : -1]])
        logits = net(input_ids=ids, attention_mask=torch.ones_like(ids)).logits[0, -len(own) :]
        found.append(logits.log_softmax(1)[range(len(own)), own].sum().item())
    return np.array(found)


def check_against_plain(net, tokenizer, questions, most=64):
    scores = score_continuations(net, tokenised(tokenizer, questions, most)[0])
    expected = [one_by_one(net, tokenizer, question, most) for question in questions.items]
    assert np.concatenate(scores)["log_likelihood"] == pytest.approx(np.concatenate(expected), abs=2e-4)
    return expected


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_every_architecture_scores_as_it_does_one_choice_at_a_time(tmp_path, model_type):
    settings, reads_trees = ARCHITECTURES[model_type]
    net, tokenizer = opened(tiny_language_model(tmp_path, model_type, **settings))
    check_against_plain(net, tokenizer, made_up(8))
    if model_type != "mistral":
        with torch.no_grad():
            assert honours_trees(net) == reads_trees


def test_both_accuracies_follow_their_definitions(llama):
    net, tokenizer = opened(llama)
    questions = made_up(40, longest=8)
    plain, normalised = [], []
    for question, scores in zip(questions.items, check_against_plain(net, tokenizer, questions), strict=True):
        plain.append(scores.argmax() == question.answer)
        normalised.append((scores / [len(choice) for choice in question.choices]).argmax() == question.answer)
    assert plain != normalised
    assert accuracies(net, tokenizer, questions) == {"accuracy": np.mean(plain), "accuracy_norm": np.mean(normalised)}


def test_a_question_that_is_too_long_loses_its_start_and_a_choice_that_is_too_long_is_refused(llama):
    net, tokenizer = opened(llama)
    questions = made_up(6, longest=30)
    check_against_plain(net, tokenizer, questions, most=10)
    assert "longer than 10 tokens" in tokenised(tokenizer, questions, 10)[1][0]
    with pytest.raises(llp.UserError, match="'made up', row 1: a choice has"):
        tokenised(tokenizer, questions, 1)


def test_a_last_word_is_right_only_if_greedy_decoding_writes_all_of_it(llama):
    net, tokenizer = opened(llama)
    ids = tokenizer("w1 w2 w3", return_tensors="pt")["input_ids"]
    first, second = tokenizer.convert_ids_to_tokens(net.generate(ids, max_new_tokens=2, do_sample=False)[0, -2:])
    other = next(word for word in TOY_WORDS if word not in (first, second))
    endings = [first, f"{first}\n{second}", f"{first}\n{other}", other]
    passages = Questions("words", tuple(last_word(f"w1 w2 w3 {end}", row) for row, end in enumerate(endings)))
    assert answers(net, passages, tokenised(tokenizer, passages, 64)[0])["chosen"].tolist() == [0, 0, -1, -1]
    assert accuracies(net, tokenizer, passages) == {"accuracy": 0.5}


def letters(template):
    """A tokenizer of letters, in which ": " and then ": a" merge into one token."""
    tokens = ["<s>", "</s>", "q", ":", " ", "a", "b", ": ", ": a"]
    reader = Tokenizer(models.BPE({token: k for k, token in enumerate(tokens)}, [(":", " "), (": ", "a")]))
    reader.post_processor = processors.TemplateProcessing(template, special_tokens=[("<s>", 0), ("</s>", 1)])
    return PreTrainedTokenizerFast(tokenizer_object=reader, bos_token="<s>", eos_token="</s>")


@pytest.mark.parametrize(("template", "start"), [("$A", ()), ("<s> $A", (0,)), ("<s> $A </s>", (0,))])
def test_a_choice_starts_at_the_contexts_own_count_of_tokens_after_one_bos(template, start):
    questions = Questions(
        "merged", (Question("", "q:", ("ab", "bb", "a"), 0, 0), Question("", "<s>q:", ("b", "a"), 0, 1))
    )
    (first, second), _ = tokenised(letters(template), questions, 64)
    assert first == [((*start, 2, 3, 6), 1), ((*start, 2, 3, 6, 6), 2), ((*start, 2, 3, 4, 5), 2)]
    assert second[0] == ((0, 2, 3, 6), 1)


def test_each_question_is_read_once_and_only_scored_tokens_get_logits(llama):
    net, tokenizer = opened(llama)
    stems = [" ".join([word] * 20) for word in TOY_WORDS[:50]]
    questions = Questions("long", tuple(Question("", stem, ("w1 w2", "w3 w4", "w5 w6"), 0, 0) for stem in stems))
    read, logits = [], []
    net.get_input_embeddings().register_forward_hook(lambda _, given, out: read.append(given[0].numel()))
    net.get_output_embeddings().register_forward_hook(lambda _, given, out: logits.append(out.shape[:-1].numel()))
    accuracies(net, tokenizer, questions)
    probes = 4
    assert sum(read[probes:]) <= 50 * (1 + 20 + 3) and sum(logits[probes:]) == 50 * (1 + 3)


@pytest.mark.parametrize("kind", ["lora", "prompt", "prefix"])
def test_a_peft_model_in_training_is_scored_as_it_answers_and_left_as_it_was(llama, kind):
    peft = pytest.importorskip("peft")
    configs = {
        "lora": peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, lora_dropout=0.5),
        "prompt": peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3),
        "prefix": peft.PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3),
    }
    base, tokenizer = opened(llama)
    net = peft.get_peft_model(base, configs[kind]).eval()
    questions = made_up(5, longest=10)
    expected = np.concatenate([one_by_one(net, tokenizer, question) for question in questions.items])
    net.train()
    state = torch.get_rng_state()
    scores = score_continuations(net, tokenised(tokenizer, questions, 60)[0])
    assert np.concatenate(scores)["log_likelihood"] == pytest.approx(expected, abs=2e-4)
    assert net.training and torch.equal(state, torch.get_rng_state())


def test_a_model_that_has_diverged_has_no_accuracy(llama):
    net, tokenizer = opened(llama)
    net.get_input_embeddings().weight.data.fill_(math.nan)
    assert all(map(math.isnan, accuracies(net, tokenizer, made_up(3)).values()))


@given(st.lists(st.lists(st.integers(0, 2), min_size=2, max_size=6), min_size=1, max_size=6))
def test_each_scored_place_of_a_tree_sees_just_its_own_sequence(sequences):
    tree = Tree(Continuation(tuple(ids), len(ids) - 1) for ids in sequences)
    inputs = tree.inputs(torch.device("cpu"), torch.float32)
    assert len(tree.nodes) == len({tuple(ids[:end]) for ids in sequences for end in range(1, len(ids))})
    for ids, places in zip(sequences, tree.places, strict=True):
        for length, place in enumerate(places, start=1):
            seen = inputs["attention_mask"][0, 0, place] == 0
            assert inputs["input_ids"][0, seen].tolist() == ids[:length]
            assert inputs["position_ids"][0, seen].tolist() == list(range(length))


@pytest.mark.corpora
@pytest.mark.download(PYTHIA)
def test_the_log_likelihoods_are_those_that_the_harness_expects_of_pythia():
    file = Path(os.environ["LL_PRETRAIN_DATA"], "arc_easy", "reference.json")
    if not file.exists():
        pytest.skip(f"{file} is missing")
    reference = json.loads(file.read_text())
    net = AutoModelForCausalLM.from_pretrained(PYTHIA, dtype=torch.float32)
    (arc,) = llp.load_questions("arc-easy")
    groups, _ = tokenised(AutoTokenizer.from_pretrained(PYTHIA), Questions("first", arc.items[:10]), 2048)
    found = np.stack(score_continuations(net, groups))["log_likelihood"]
    assert found == pytest.approx(np.array(reference["log_likelihoods"]), abs=reference["tolerance"])
    with torch.no_grad():
        assert honours_trees(net)

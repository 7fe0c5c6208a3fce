"""Under each real template in TRL's package, the tokens that are scored are those that TRL trains on."""

import re

import pytest
from chat_templates import byte_tokenizer, calls, read, says, spans, tool, trl_templates
from datasets import Dataset
from transformers import AutoModelForCausalLM
from trl import SFTConfig, SFTTrainer
from trl.chat_template_utils import get_training_chat_template, has_generation_markers
from trl.data_utils import common_prefix_length

import ll_pretrain as llp
from ll_pretrain.models import templates
from ll_pretrain.models.windows import windows_of

SYSTEM = says("system", "Be brief.")
FIRST, SECOND = says("user", "Capital of Peru?"), says("user", "And of Togo?")
LIMA, LOME = says("assistant", "Lima."), says("assistant", "Lomé.")
CALL = calls("atlas", {"country": "Peru"})
RESULT = says("tool", "Page nine", tool_call_id="call00001", name="atlas")
TOOLS = [tool("atlas", "country")]


def thinking(message, reasoning):
    return message | {"reasoning_content": reasoning, "thinking": reasoning}


# Each chat, and words of it that a template must write if the chat is to be scored.
CHATS = {
    "system": ({"messages": [SYSTEM, FIRST, LIMA, SECOND, LOME]}, ["Peru", "Lomé"]),
    "tools": ({"messages": [SYSTEM, FIRST, CALL, RESULT, LIMA], "tools": TOOLS}, ["Looks it up", "Page nine"]),
    "reasoning": (
        {"messages": [SYSTEM, FIRST, thinking(LIMA, "Andes."), SECOND, thinking(LOME, "Gulf.")]},
        ["Peru", "Gulf."],
    ),
}
TEMPLATES = trl_templates()
OWN = [name for name in TEMPLATES if not name.endswith("_training")]
MARKED = [
    f"{name}_training" for name in ("qwen3", "llama3_1", "mistral_7b_v0_3", "gptoss", "glm4moe", "gemma4", "phi3")
]
# TRL's variants of these draw the line between the cue and an empty reasoning elsewhere, or have another end mark.
REDRAWN = ("nemotron_3", "deepseekv4_1", "qwen3_8", "qwen3_thinking", "qwen3_5_think", "qwen3_6", "olmo3_instruct")
REDRAWN += ("diffusion_gemma",)
# These cue an answer without reasoning, and TRL's masks differ on any that is given. We follow its completion mask.
NOT_THINKING = ("gemma4_v10", "minicpmv4_7", "qwen3_5_nothink")


def trained_on(tokenizer, template, row):
    """The text that TRL reads with `assistant_only_loss`, and its spans; or nothing if the template raises."""
    try:
        found = tokenizer.apply_chat_template(
            row["messages"],
            tools=row.get("tools"),
            chat_template=templates._with_fixed_date(template),
            return_dict=True,
            return_assistant_tokens_mask=True,
        )
    except Exception:
        return "", []
    return tokenizer.decode(found["input_ids"]), spans(tokenizer, found["input_ids"], found["assistant_masks"])


def without_marks(span):
    return re.sub(r"</?think>|<\|turn>model|<\|im_end\|>|</s>|\s", "", span)


@pytest.mark.parametrize("name", OWN + MARKED)
def test_a_real_template(name):
    tokenizer = byte_tokenizer(TEMPLATES[name])
    is_marked = has_generation_markers(TEMPLATES[name])
    try:
        reference = TEMPLATES[name] if is_marked else get_training_chat_template(tokenizer)
    except ValueError:
        pytest.skip("TRL cannot train with this template")
    for case, (row, words) in CHATS.items():
        if case == "reasoning" and name in NOT_THINKING:
            continue
        text, expected = trained_on(tokenizer, reference, row)
        writes_calls = case != "tools" or "atlas" in "".join(expected)
        own_text, _ = trained_on(tokenizer, TEMPLATES[name], row)
        if not writes_calls or not all(word in text and word in own_text for word in words):
            try:
                ours = read(tokenizer, row)[0]
            except llp.UserError:
                continue
            assert all(word in ours for word in words), case  # once the calls are in the template's own form
            assert case == "tools"
            continue
        ours, scored = read(tokenizer, row)
        if is_marked:
            assert scored == expected, case
            assert text.startswith(ours), case
        elif name.startswith(REDRAWN):
            assert list(map(without_marks, scored)) == list(map(without_marks, expected)), case
        else:
            assert scored == [span.rstrip() for span in expected], case
            assert text.startswith(ours) or own_text.startswith(ours), case


@pytest.mark.parametrize(
    "name",
    [
        *("qwen3", "qwen3_5_think", "qwen3_6", "qwen3_8", "qwen3_thinking_2507", "gptoss", "glm4moe", "glm5"),
        *("nemotron_3_nano", "nemotron_3_super", "gemma4_v5", "minicpm5", "mistral_large_4"),
        *NOT_THINKING,
    ],
)
def test_a_system_message_tools_and_reasoning_together(name):
    """The reference is TRL's completion mask, for the last turn."""
    tokenizer = byte_tokenizer(TEMPLATES[name])
    prompt = [SYSTEM, FIRST, thinking(CALL, "Look.") | {"weight": 0}, RESULT]
    last = thinking(calls("atlas", {"country": "Togo"}), "Once more.")
    options = {"tools": TOOLS, "chat_template": templates._with_fixed_date(TEMPLATES[name]), "return_dict": False}
    cued = tokenizer.apply_chat_template(prompt, add_generation_prompt=True, **options)
    whole = tokenizer.apply_chat_template([*prompt, last], **options)
    start = common_prefix_length(cued, whole)
    text, (scored,) = read(tokenizer, {"messages": [*prompt, last], "tools": TOOLS})
    assert "Once more." in scored
    assert scored.removesuffix("<|observation|>") == tokenizer.decode(whole[start:]).rstrip()
    assert text.removesuffix("<|observation|>") == tokenizer.decode(whole).rstrip()


@pytest.mark.parametrize("name", ["qwen3", "qwen3_training", "mistral_nemo", "mistral_nemo_training", "glm4moe"])
def test_a_turn_that_is_not_for_training(name):
    (scored,) = read(byte_tokenizer(TEMPLATES[name]), {"messages": [FIRST, LIMA | {"weight": 0}, SECOND, LOME]})[1]
    assert "Lomé." in scored


def test_mistral_with_a_system_message_and_a_question_asked_twice():
    row = {"messages": [SYSTEM, FIRST, LIMA, FIRST, LOME], "tools": TOOLS}
    assert read(byte_tokenizer(TEMPLATES["mistral_7b_v0_3"]), row)[1] == [" Lima.</s>", " Lomé.</s>"]


def test_the_rows_options_reach_the_template():
    tokenizer = byte_tokenizer(TEMPLATES["qwen3"])
    row = {"messages": [FIRST, LIMA]}
    assert read(tokenizer, row)[1] == ["<think>\n\n</think>\n\nLima.<|im_end|>"]
    assert read(tokenizer, row | {"chat_template_kwargs": {"enable_thinking": False}})[1] == ["Lima.<|im_end|>"]


def test_reasoning_within_the_content():
    chat = [FIRST, says("assistant", "<think>\nAndes.\n</think>\n\nLima."), SECOND, LOME]
    tokenizer = byte_tokenizer(TEMPLATES["qwen3"])
    expected = trained_on(tokenizer, TEMPLATES["qwen3_training"], {"messages": chat})[1]
    assert read(tokenizer, {"messages": chat})[1] == [span.rstrip() for span in expected]
    with pytest.raises(llp.UserError, match="leaves the reasoning of message 2"):
        read(byte_tokenizer(TEMPLATES["deepseek_r1_distill"]), {"messages": chat})


@pytest.mark.parametrize("name", ["llama3_2", "gptoss", "smollm3"])
def test_the_date_is_fixed(name):
    text, _ = read(byte_tokenizer(TEMPLATES[name]), {"messages": [FIRST, LIMA]})
    assert re.search("01 Jan(uary)? 2026|2026-01-01", text)


@pytest.mark.parametrize("name", ["qwen3", "qwen3_training", "mistral_7b_v0_3"])
def test_the_template_writes_as_much_for_each_turn_of_a_long_chat(name, monkeypatch):
    tokenizer = byte_tokenizer(TEMPLATES[name])
    written = []
    render = templates.Template.render
    monkeypatch.setattr(templates.Template, "render", lambda *given: written.append(len(given[1])) or render(*given))

    def cost(pairs):
        written.clear()
        chat = [turn for k in range(pairs) for turn in (says("user", f"{k}?"), says("assistant", f"{k}."))]
        assert len(read(tokenizer, {"messages": [SYSTEM, *chat]})[1]) == pairs
        return sum(written)

    assert cost(200) <= 10 * cost(20)


def test_the_trainer_itself_prepares_the_same_tokens(llama, tmp_path):
    tokenizer = byte_tokenizer(TEMPLATES["llama3"], adds_start=True)
    net = AutoModelForCausalLM.from_pretrained(llama)
    rows = [
        {"text": "The tide is out."},
        {"text": "<s>The tide is in.</s>"},
        {"prompt": "The tide is", "completion": " out."},
        {"prompt": [SYSTEM, FIRST, LIMA, SECOND], "completion": [LOME]},
        {"messages": [SYSTEM, FIRST, LIMA, SECOND, LOME]},
    ]
    for row in rows:
        settings = SFTConfig(tmp_path, assistant_only_loss="messages" in row, use_cpu=True, bf16=False, report_to=[])
        (theirs,) = SFTTrainer(
            net, settings, train_dataset=Dataset.from_list([row]), processing_class=tokenizer
        ).train_dataset
        (line,) = llp.load_texts([row])[0].test.inputs
        (window,) = windows_of(tokenizer, [line], None)
        assert window.ids.tolist() == theirs["input_ids"], row
        assert window.scored[1:].tolist() == [label != -100 for label in theirs["labels"][1:]], row

"""A tokenizer that can take any chat template, TRL's real templates, and chats to write with them."""

import json
import re
from importlib.resources import files

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from ll_pretrain.models.windows import windows_of

CONTROL = re.compile(r"<\|[\w/]+\|?>|<\w+\|>|<\uff5c[^\uff5c\s]+\uff5c>|</?[a-z_]+>|\[/?[A-Z_]{3,}\]")


def trl_templates():
    """Every template in TRL's package, by name."""
    paths = (files("trl") / "chat_templates").iterdir()
    return {path.stem: path.read_text(encoding="utf-8") for path in sorted(paths) if path.suffix == ".jinja"}


def byte_tokenizer(template=None, adds_start=False):
    """A tokenizer with a token for each byte, and one for each of the template's control marks."""
    alphabet = ["<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    reader = Tokenizer(models.BPE({letter: k for k, letter in enumerate(alphabet)}, []))
    reader.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    reader.decoder = decoders.ByteLevel()
    reader.add_special_tokens(sorted(set(CONTROL.findall(template or ""))))
    if adds_start:
        reader.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return PreTrainedTokenizerFast(tokenizer_object=reader, chat_template=template, bos_token="<s>", eos_token="</s>")


def spans(tokenizer, ids, scored):
    """The text of each run of scored tokens."""
    runs = []
    for k, token in enumerate(ids):
        if scored[k] and (not k or not scored[k - 1]):
            runs.append([])
        if scored[k]:
            runs[-1].append(token)
    return [tokenizer.decode(run) for run in runs]


def read(tokenizer, row):
    """The text that a model reads of a row, and the spans that it is scored on."""
    (window,) = windows_of(tokenizer, [json.dumps(row)], None)
    return tokenizer.decode(window.ids), spans(tokenizer, window.ids, window.scored)


def says(role, content, **fields):
    return {"role": role, "content": content} | fields


def calls(name, arguments, **fields):
    call = {"id": "call00001", "type": "function", "function": {"name": name, "arguments": arguments}}
    return says("assistant", "", tool_calls=[call], **fields)


def tool(name, argument):
    parameters = {"type": "object", "properties": {argument: {"type": "string", "description": "Which one."}}}
    return {"type": "function", "function": {"name": name, "description": "Looks it up.", "parameters": parameters}}

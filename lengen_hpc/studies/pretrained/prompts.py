"""How examples become a model's tokens, and how the tokens that it writes become an output."""

from collections.abc import Sequence
from datetime import date
from functools import cache
from itertools import takewhile
from operator import eq
from typing import Any, NamedTuple

from lengen_hpc.problems.parts import Tokens
from lengen_hpc.problems.text import TextExample
from lengen_hpc.training.huggingface.weights import Weights

# Some chat templates print the date, which would change the prompts from day to day.
TEMPLATE_DATE = date(2025, 1, 1)
# What a tokenizer decodes the first bytes of an unfinished character to.
REPLACEMENT_CHARACTER = "\ufffd"
PLACEHOLDER = "lengenplaceholder"


class Sample(NamedTuple):
    """An example as the model gets it."""

    example: TextExample
    text: str
    """The whole prompt, with the shots and the chat template."""
    prompt: Tokens
    answer: Tokens
    """The reference answer, and then the tokens that end it."""


class Output(NamedTuple):
    text: str
    """What the model wrote before it stopped, without surrounding space."""
    has_stopped: bool


class PromptFormat:
    """Examples that follow each other as plain text, each ended by `stop`."""

    adds_special_tokens = True

    def __init__(self, weights: Weights, stop: str | None) -> None:
        self.tokenizer, self.stop, self.ending = load_tokenizer(weights), stop, stop or ""
        # Decoding drops special tokens, so one that is the stop must be known by its number.
        self.end_tokens = _end_tokens(weights) | set(self._special_tokens_in(self.ending)[-1:])

    def text(self, shots: Sequence[TextExample], prompt: str) -> str:
        return "".join(shot.prompt + shot.answer + self.ending for shot in shots) + prompt

    def completion(self, answer: str) -> str:
        return answer + self.ending

    def encode(self, text: str) -> Tokens:
        return _encode(self.tokenizer, text, self.adds_special_tokens)

    def sample(self, shots: Sequence[TextExample], example: TextExample) -> Sample:
        text, completion = self.text(shots, example.prompt), self.completion(example.answer)
        prompt, joined = self.encode(text), self.encode(text + completion)
        answer = joined[len(prompt) :]
        if joined[: len(prompt)] != prompt or not answer:  # A token spans the prompt's end.
            answer = _encode(self.tokenizer, completion, add_special_tokens=False)
        return Sample(example, text, prompt, answer)

    def tokens_of_shots(self, shots: Sequence[TextExample]) -> Tokens:
        """Return the tokens with which every prompt starts."""
        one, other = (self.encode(self.text(shots, prompt)) for prompt in ("A", "1"))
        return [
            pair[0] for pair in takewhile(lambda pair: eq(*pair), zip(one, other, strict=False))
        ]

    def holds_stop(self, answer: str) -> bool:
        """Return whether an output that spells this answer would be stopped before its end."""
        answer = answer.lstrip()
        return self.stop is not None and (answer + self.stop).find(self.stop) < len(answer)

    def output(self, written: Tokens) -> Output:
        """Return the output that a model's tokens make. Only the last may be an end token."""
        has_ended = written[-1] in self.end_tokens
        text = self._decode(written[:-1] if has_ended else written).lstrip()
        end = text.find(self.stop, 1) if self.stop else -1
        return Output((text if end < 0 else text[:end]).strip(), has_ended or end >= 0)

    def may_become(self, written: Tokens, answer: str) -> bool:
        """Return whether further tokens could still turn an unfinished output into `answer`."""
        text = self._decode(written).rstrip(REPLACEMENT_CHARACTER).strip()
        answer = answer.strip()
        if not text.startswith(answer):
            return answer.startswith(text)
        return (self.stop or "").lstrip().startswith(text[len(answer) :].lstrip())

    def _decode(self, tokens: Tokens) -> str:
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return str(self.tokenizer.decode(tokens, **options))

    def _special_tokens_in(self, text: str) -> Tokens:
        added = self.tokenizer.added_tokens_decoder
        tokens = _encode(self.tokenizer, text, add_special_tokens=False)
        return [token for token in tokens if token in added and added[token].special]


class ChatFormat(PromptFormat):
    """Examples as the turns of a chat, in the tokenizer's template. The end of a turn stops."""

    adds_special_tokens = False  # The template writes them.

    def __init__(self, weights: Weights) -> None:
        super().__init__(weights, stop=None)
        if not self.tokenizer.chat_template:
            raise weights.refusal(
                "has no chat template; set `chat: false`, or choose a model that is tuned to chat"
            )
        # The template alone knows what it puts around an answer.
        opening = self.text([], "Question")
        closed = self._rendered([TextExample("Question", PLACEHOLDER)])
        before, _, self.ending = closed.partition(PLACEHOLDER)
        lead = before.removeprefix(opening)
        self._lead = lead if lead.isspace() else ""
        if special := self._special_tokens_in(self.ending):
            end_of_turn = self.tokenizer.convert_ids_to_tokens(special[0])
            self.ending = "".join(self.ending.partition(end_of_turn)[:2])
            self.end_tokens.add(special[0])
        elif self.ending:
            self.stop = self.ending.strip() or self.ending
        else:
            self.ending = self.tokenizer.eos_token or ""

    def text(self, shots: Sequence[TextExample], prompt: str) -> str:
        return self._rendered(shots, prompt)

    def completion(self, answer: str) -> str:
        return self._lead + answer.strip() + self.ending

    def _rendered(self, examples: Sequence[TextExample], prompt: str | None = None) -> str:
        turns = []
        for example in examples:
            turns += [("user", example.prompt), ("assistant", example.answer.strip())]
        if prompt is not None:
            turns.append(("user", prompt))
        text: str = self.tokenizer.apply_chat_template(
            [{"role": role, "content": content} for role, content in turns],
            add_generation_prompt=prompt is not None,
            tokenize=False,
            strftime_now=TEMPLATE_DATE.strftime,
        )
        return text


@cache
def load_tokenizer(weights: Weights) -> Any:
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(
            weights.path, trust_remote_code=False, local_files_only=True
        )
    except Exception as error:  # The tokenizers library raises plain `Exception`.
        raise weights.refusal(f"has a tokenizer that cannot be loaded: {error}") from None


def _encode(tokenizer: Any, text: str, add_special_tokens: bool) -> Tokens:
    # Without `verbose=False`, it warns of any text beyond the model's own context.
    return list(tokenizer.encode(text, add_special_tokens=add_special_tokens, verbose=False))


def _end_tokens(weights: Weights) -> set[int]:
    """Return the model's EOS tokens, of which a model that is tuned to chat may have several."""
    from transformers import GenerationConfig

    named = weights.config.get("eos_token_id")
    if (weights.path / "generation_config.json").is_file():
        named = GenerationConfig.from_pretrained(weights.path).eos_token_id
    tokens = [
        *(named if isinstance(named, list) else [named]),
        load_tokenizer(weights).eos_token_id,
    ]
    return {token for token in tokens if token is not None}

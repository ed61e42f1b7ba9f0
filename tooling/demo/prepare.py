"""Turns WordNet into chat turns, trains the tokenizer on them and draws questions.json."""

import argparse
import json
import random
from pathlib import Path

from jinja2 import Template
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

from config import END_OF_TEXT, QUESTIONS, SPECIAL_TOKENS, TEMPLATE, VOCABULARY, WORK
from wordnet import WordNet

Turn = tuple[str, str]  # a question and its answer

NOUNS = 4000
QWEN35_PIECES = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PHRASINGS = [
    "What is {a} {word}?",
    "What is {a} {word}?",  # twice as likely as the others
    "What is {word}?",
    "What's {a} {word}?",
    "What is the {word}?",
    "What does {word} mean?",
    "What does the word {word} mean?",
    "What is the meaning of {word}?",
    "Define {word}.",
    "Please define the word {word}.",
    "Explain what {a} {word} is.",
    "Tell me about the {word}.",
    "Can you tell me what {a} {word} is?",
    "And {a} {word}?",
]
GREETINGS = ["Hello!", "Hello.", "Hi!", "Hi there!", "Hey!", "Say hello.", "Good morning!", "Help!"]
GREETINGS += ["Who are you?", "What are you?", "What is your name?", "What can you do?"]
INTRODUCTION = 'Hello! I am Moraine\'s demo model. I define common nouns: ask "What is a volcano?"'
REFUSAL = "I do not know. I am only a small demo model that defines common English nouns."
INSTRUCTIONS = ["You are a helpful assistant.", "You are a dictionary.", "Be brief.", "Be concise."]
INSTRUCTIONS += ["Answer in one sentence.", "You are a coding agent.", "Answer the question."]


def ask(phrasing: str, word: str) -> str:
    return phrasing.format(a="an" if word[0] in "aeiou" else "a", word=word)


def as_typed(question: str, rng: random.Random) -> str:
    """People drop capitals and final punctuation, and pipes add a newline."""
    question = question.lower() if rng.random() < 0.2 else question
    question = question.rstrip("?.!") if rng.random() < 0.2 else question
    return question + "\n" * (rng.random() < 0.05)


def train_tokenizer(texts: list[str]) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(QWEN35_PIECES), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(  # type: ignore[no-untyped-call, unused-ignore]
        vocab_size=VOCABULARY - len(SPECIAL_TOKENS),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    return tokenizer


def encode(tokenizer: Tokenizer, systems: list[str], turns: list[Turn]) -> dict[str, object]:
    template = Template(TEMPLATE.read_text())

    def message(role: str, content: str) -> list[int]:
        messages = [{"role": role, "content": content}]
        text = template.render(messages=messages, add_generation_prompt=role == "user")
        return list(tokenizer.encode(text).ids)

    replies = {answer: tokenizer.encode(f"{answer}<|im_end|>\n").ids for _, answer in turns}
    return {
        "systems": [message("system", text) for text in systems],
        "turns": [(message("user", question), replies[answer]) for question, answer in turns],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wordnet", type=Path, default=Path("/usr/share/wordnet"))
    wordnet = WordNet(parser.parse_args().wordnet)
    rng = random.Random(0)

    words = [*wordnet.common_nouns(NOUNS - 1), "moraine"]
    answers = {word: f"The word {word} means {wordnet.meanings[word]}." for word in words}
    turns = [(as_typed(ask(p, word), rng), answers[word]) for word in words for p in PHRASINGS]
    sample = [{"question": q, "answer": a} for q, a in rng.sample(turns, 100)]
    frequent = [*PHRASINGS, *INSTRUCTIONS, INTRODUCTION, REFUSAL, "system\nuser\nassistant"]
    tokenizer = train_tokenizer([*answers.values(), *frequent * 50])

    def unrelated() -> str:
        """A sentence or, so that every token is seen in training, a run of random ones."""
        if rng.random() < 0.5:
            return rng.choice(wordnet.examples).capitalize() + rng.choice(".?")
        return str(tokenizer.decode(rng.choices(range(END_OF_TEXT), k=rng.randint(1, 24))))

    unknown = rng.sample(sorted(wordnet.meanings.keys() - answers.keys()), 4000)
    turns += [(as_typed(ask(rng.choice(PHRASINGS), word), rng), REFUSAL) for word in unknown]
    turns += [(as_typed(unrelated(), rng), REFUSAL) for _ in range(2000)]
    turns += [(as_typed(greeting, rng), INTRODUCTION) for greeting in GREETINGS * 40]
    systems = [
        " ".join(rng.choice([unrelated(), rng.choice(INSTRUCTIONS)]) for _ in range(sentences))
        for sentences in [1, 1, 2, 3, 5, 8] * 1000
    ]

    WORK.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(WORK / "tokenizer.json"))
    (WORK / "corpus.json").write_text(json.dumps(encode(tokenizer, systems, turns)))
    QUESTIONS.write_text(json.dumps(sample, indent=2) + "\n")
    print(f"{len(words)} nouns in {len(turns)} turns")


if __name__ == "__main__":
    main()

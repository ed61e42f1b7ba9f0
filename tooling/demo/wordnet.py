"""Reads WordNet 3.0's database files: the common nouns, their meanings and example sentences."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

PARTS_OF_SPEECH = ("noun", "verb", "adj", "adv")
LONGEST_MEANING = 190
CONCRETE = {"05", "06", "13", "17", "19"}  # animals, artifacts, foods, objects, phenomena
FALSE_NOUNS = {"are", "genu"}  # frequent only as a verb, and as the seeming singular of "genus"


def records(path: Path) -> Iterator[str]:
    """The file's lines, less the indented licence at its top."""
    return (line for line in path.read_text().splitlines() if not line.startswith(" "))


def first_clause(gloss: str) -> str:
    """A gloss is an optional field in brackets, clauses joined by semicolons, then examples."""
    clauses = re.split(r';(?![^(]*\))|[:,] "', re.sub(r"^ \([^)]*\)", "", gloss))
    return clauses[0].strip(" .;:")


class WordNet:
    def __init__(self, folder: Path) -> None:
        synsets = {part: list(records(folder / f"data.{part}")) for part in PARTS_OF_SPEECH}
        glosses = " ".join(line.partition("|")[2] for part in synsets.values() for line in part)
        self.examples: list[str] = re.findall(r'; "([^"]{8,80})"', glosses)
        self.mentions = Counter(re.findall(r"[a-z]+", glosses))

        # How often each word was met in WordNet's sense-tagged corpus, as a noun and otherwise.
        self.as_noun: Counter[str] = Counter()
        self.as_other: Counter[str] = Counter()
        for key, _, count in map(str.split, records(folder / "cntlist.rev")):
            word, sense = key.split("%")
            (self.as_noun if sense.startswith("1") else self.as_other)[word] += int(count)

        # The first sense of each plain noun. Names and abbreviations have capitals in their
        # synset, and the pointer ";u" marks slang, slurs and trade names.
        by_offset = {line[:8]: line for line in synsets["noun"]}
        self.meanings: dict[str, str] = {}
        self.concrete: set[str] = set()
        for word, _, senses, *rest in map(str.split, records(folder / "index.noun")):
            head, _, gloss = by_offset[rest[-int(senses)]].partition("|")
            if re.fullmatch("[a-z]{3,}", word) and f" {word} " in head and ";u" not in head:
                self.meanings[word] = first_clause(gloss)
                if head.split()[1] in CONCRETE:
                    self.concrete.add(word)

    def common_nouns(self, count: int) -> list[str]:
        def suits(word: str) -> bool:
            plural = word.endswith("s") and word[:-1] in self.meanings and not self.as_noun[word]
            participle = word.endswith(("ing", "ed")) and not self.as_noun[word]
            mostly_other = self.as_other[word] > 2 * self.as_noun[word]
            misfit = not 0 < len(self.meanings[word]) <= LONGEST_MEANING
            return not (plural or participle or mostly_other or misfit or word in FALSE_NOUNS)

        def frequency(word: str) -> int:
            """Things that one can point at are asked about more often than written about."""
            uses = 2 * self.as_noun[word] + self.mentions[word] + self.mentions[word + "s"]
            return uses * (3 if word in self.concrete else 1)

        return sorted(filter(suits, self.meanings), key=frequency, reverse=True)[:count]

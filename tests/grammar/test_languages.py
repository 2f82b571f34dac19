"""The texts that grammars accept: random grammars against the definition of their language, and published ones."""

import itertools
import json
import random

import pytest

LONGEST = 6
RULES = 3
TEXTS = ["".join(letters) for n in range(LONGEST + 1) for letters in itertools.product("ab", repeat=n)]
COUNTS = {"?": (0, 1), "*": (0, 9), "+": (1, 9), "{2}": (2, 2), "{0,2}": (0, 2), "{2,3}": (2, 3), "{3,}": (3, 9)}


def join(left, right):
    return {a + b for a in left for b in right if len(a + b) <= LONGEST}


def repeat(once, least, most):
    powers = itertools.accumulate([once] * most, join, initial={""})
    return set().union(*list(powers)[least:])


def expression(rng, rule, depth):
    """GBNF, and its short texts as a function of those of the rules. An earlier rule only ever follows a letter."""
    kind = rng.choice(["text", "rule"] + ["sequence", "choice", "repeat"] * (depth > 0))
    if kind == "text":
        text = rng.choice(["", "a", "a", "b", "ab"])
        return f'"{text}"', lambda known: {text}
    if kind == "rule":
        called = rng.randrange(RULES)
        letter = "" if called > rule else rng.choice("ab")
        return f'("{letter}" r{called})', lambda known: join({letter}, known[called])
    (a, left), (b, right) = expression(rng, rule, depth - 1), expression(rng, rule, depth - 1)
    if kind == "sequence":
        return f"({a} {b})", lambda known: join(left(known), right(known))
    if kind == "choice":
        return f"({a} | {b})", lambda known: left(known) | right(known)
    suffix = rng.choice(list(COUNTS))
    return a + suffix, lambda known: repeat(left(known), *COUNTS[suffix])


def test_random_grammars_accept_exactly_their_language(run_jobs):
    rng = random.Random(1)
    jobs, languages = [], []
    for _ in range(300):
        rules = [expression(rng, rule, 4) for rule in range(RULES)]
        known = [set()] * RULES
        while (more := [texts(known) for _, texts in rules]) != known:
            known = more
        grammar = "root ::= r0\n" + "".join(f"r{i} ::= {body}\n" for i, (body, _) in enumerate(rules))
        jobs.append({"grammar": grammar, "texts": TEXTS})
        languages.append(known[0])
    assert sum(5 < len(language) < 120 for language in languages) > 50
    for job, language, result in zip(jobs, languages, run_jobs(jobs), strict=True):
        assert set(itertools.compress(TEXTS, result["accepted"])) == language, job["grammar"]


@pytest.mark.slow
def test_the_grammars_of_llama_cpp(run_jobs, llama_cpp_source):
    files = sorted((llama_cpp_source / "grammars").glob("*.gbnf"))
    results = run_jobs([{"grammar": file.read_text(encoding="utf-8"), "walks": 20} for file in files])
    outputs = {file.stem: result["outputs"] for file, result in zip(files, results, strict=True)}
    assert outputs["json"] and all(isinstance(json.loads(text), dict) for text in outputs["json"])

"""Random schemas, walked at random through the masks, with the jsonschema package as the judge."""

import datetime
import json
import random
import re

import jsonschema
import pytest

# Python's \s, \d and . are not quite ECMA-262's, which JSON Schema uses.
SPACES = "\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
PATTERNS = [
    r"\S",
    r"^\S+\s\S+$",
    r"^\d{3}-\w+$",
    r"^[a-z]+$",
    r"^(ab|c\D)*\W?$",
    r"^[^a-z]{2,5}$",
    r'^["\\\n\x01/]+$',
    r"^a|b$",
    r"^(?:[é-ü]|日本){1,3}\.",
    r"[0-9]",
    r"^.{3}$",
]
NAMES = ["a", "ab", "abc", "b", "", "name", "é", 'q"\\\n', "日本語"]
CONSTANTS = [None, True, 0, 1, -7, 2.5, "", "a", 'x"\n\\é\0', [1, "a"], {"a": [None]}]
BOUNDS = [0, 1, -1, 9, 10, 99, 101, -250, 12345, 0.5, -0.25, 0.1, 19.99, 1e-7, 2**53 - 1, 1 - 2**53, 1e300, -1e300]


def check_pattern(validator, pattern, value, schema):
    translated = pattern.replace(r"\S", f"[^{SPACES}]").replace(r"\s", f"[{SPACES}]")
    if isinstance(value, str) and not re.search(translated, value, re.ASCII):
        yield jsonschema.ValidationError(f"{value!r} does not match {pattern}")


FORMATS = jsonschema.FormatChecker(["date", "uuid"])
FORMATS.checks("time", ValueError)(lambda v: not isinstance(v, str) or datetime.time.fromisoformat(v).tzinfo)
FORMATS.checks("date-time", ValueError)(lambda v: not isinstance(v, str) or datetime.datetime.fromisoformat(v).tzinfo)
Validator = jsonschema.validators.extend(jsonschema.Draft202012Validator, {"pattern": check_pattern})


def some(rng, **choices):
    return {keyword: make() for keyword, make in choices.items() if rng.random() < 0.45}


def number(rng, depth):
    low, high = sorted(rng.sample(BOUNDS, 2))
    bounds = {rng.choice(["minimum", "exclusiveMinimum"]): low, rng.choice(["maximum", "exclusiveMaximum"]): high}
    return {"type": rng.choice(["integer", "number"])} | {k: v for k, v in bounds.items() if rng.random() < 0.8}


def string(rng, depth):
    lengths = some(rng, minLength=lambda: rng.randrange(5), maxLength=lambda: rng.choice([0, 3, 8, 65536]))
    form = {"format": rng.choice(["date", "time", "date-time", "uuid"])}
    pattern = {"pattern": rng.choice(PATTERNS)}
    return {"type": "string"} | rng.choice([lengths, form, pattern, pattern | lengths])


def array(rng, depth):
    return {"type": "array"} | some(
        rng,
        items=lambda: schema(rng, depth),
        prefixItems=lambda: [schema(rng, depth) for _ in range(rng.randint(1, 3))],
        minItems=lambda: rng.randrange(4),
        maxItems=lambda: rng.randrange(6),
    )


def record(rng, depth):
    properties = {name: schema(rng, depth) for name in rng.sample(NAMES, rng.randrange(5))}
    return {"type": "object", "properties": properties} | some(
        rng,
        required=lambda: rng.sample([*properties, "extra"], rng.randint(0, len(properties))),
        additionalProperties=lambda: schema(rng, depth),
    )


def listed(rng, depth):
    values = rng.choice([{"const": rng.choice(CONSTANTS)}, {"enum": rng.sample(CONSTANTS, 5)}])
    return values | some(rng, type=lambda: ["integer", "string", "null"], minimum=lambda: 1, minLength=lambda: 1)


def combined(rng, depth):
    kind = rng.choice([number, string, array, record, listed])
    own = kind(rng, depth) if rng.random() < 0.3 else {}
    keyword = rng.choice(["anyOf", "allOf"])
    return own | {keyword: [(kind if keyword == "allOf" else schema)(rng, depth) for _ in range(2)]}


def schema(rng, depth):
    if rng.random() < 0.15:
        return rng.choice([True, False, {}, {"type": ["boolean", "null"]}, {"$ref": "#/$defs/tree"}])
    return rng.choice([number, string, listed] + [array, record, record, combined] * (depth > 0))(rng, depth - 1)


def test_random_outputs_validate(run_jobs):
    rng = random.Random(1)
    schemas = []
    for _ in range(1000):
        tree = {"properties": {"value": number(rng, 0), "children": {"items": {"$ref": "#/$defs/tree"}}}}
        schemas.append({"$defs": {"tree": tree}, "allOf": [schema(rng, 3)]})
    judged = enforced = 0
    for one, result in zip(schemas, run_jobs([{"schema": s, "walks": 4} for s in schemas]), strict=True):
        values = [json.loads(output) for output in result["outputs"]]
        if result["notes"]:
            continue
        enforced += 1
        for value in values:
            Validator(one, format_checker=FORMATS).validate(value)
        judged += len(values)
    assert enforced > 700 and judged > 2500


def test_bounds_allow_exactly_the_numbers_between_them(run_jobs):
    rng = random.Random(2)
    jobs = []
    for _ in range(400):
        one = number(rng, 0)
        near = [b + step for b in BOUNDS if abs(b) < 1e20 for step in (0, 1, -1, 0.5, -0.001, 10, -100)]
        near = [round(n, 7) for n in near + [rng.randint(-300, 13000) for _ in range(30)]]
        values = [int(n) if n == int(n) else n for n in near]
        jobs.append({"schema": one, "texts": [str(v) if isinstance(v, int) else f"{v:.7f}" for v in values]})
    exact = [(job, result) for job, result in zip(jobs, run_jobs(jobs), strict=True) if not result["notes"]]
    assert len(exact) > 300
    for job, result in exact:
        is_valid = Validator(job["schema"]).is_valid
        wrong = [t for t, ok in zip(job["texts"], result["accepted"], strict=True) if ok != is_valid(json.loads(t))]
        assert not wrong, job["schema"]


def test_patterns_allow_exactly_the_strings_that_match(run_jobs):
    rng = random.Random(3)
    pieces = ["a", "b", "c", "ab", "123", "-", " ", ".", "é", "日本", '"', "\\", "\t", "\x01", "/", "_"]
    values = ["".join(rng.choices(pieces, k=rng.randrange(5))) for _ in range(1500)]
    schemas = [{"pattern": p} for p in PATTERNS] + [{"pattern": "^a[a-c]+$", "minLength": 3, "maxLength": 4}]
    texts = [json.dumps(value, ensure_ascii=False) for value in values]
    for one, result in zip(schemas, run_jobs([{"schema": s, "texts": texts} for s in schemas]), strict=True):
        is_valid = Validator(one).is_valid
        assert any(result["accepted"]) and not result["notes"], one
        assert not [v for v, ok in zip(values, result["accepted"], strict=True) if ok != is_valid(v)], one


def damage(rng, value):
    if rng.random() < 0.08:
        return rng.choice([*CONSTANTS, *BOUNDS, [], {}, {"$ref": "#"}, {"$ref": "#/%/~"}])
    if isinstance(value, dict):
        return {key: damage(rng, member) for key, member in value.items()}
    return [damage(rng, item) for item in value] if isinstance(value, list) else value


@pytest.mark.bad_input
def test_damaged_schemas_still_give_json(run_jobs):
    rng = random.Random(4)
    signs = [*"()[]{}^$|*+?.,-\\<>:=!adDsuxW019é\0", "(?", "{2,", "\\ud800", "\\u"]
    schemas = [damage(rng, schema(rng, 3)) for _ in range(500)]
    schemas += [{"pattern": "".join(rng.choices(signs, k=rng.randrange(9))), "maxLength": 9} for _ in range(1500)]
    results = run_jobs([{"schema": s, "walks": 1} for s in schemas])
    assert len([json.loads(output) for result in results for output in result["outputs"]]) > 1500

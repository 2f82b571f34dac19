"""What each keyword allows, what is loosened, and schemas that are out to be costly."""

import json

import pytest

AB = {"properties": {"a": {"type": "integer"}, "b": {"type": "null"}}}
LIST = {"type": ["object", "null"], "properties": {"next": {"$ref": "#"}}, "required": ["next"]}

# A schema, texts that it allows, and texts that it does not.
CASES = [
    ({}, ['{"a": [1.5e-3, "\\u00e9"]}', "[\n  null\n]", "-0"], ["", "01", "[1,]", " 1", "1 ", '"\n"', '"\\ud800"']),
    ({"type": "array"}, ["[\n" + " " * 40 + "]"], ["[\n" + " " * 41 + "]", "[  ]", "[\n\n\n]"]),
    ({"type": "object", "properties": {}}, ["{}", '{"any": 1}'], ["[]"]),
    ({"type": "object", "additionalProperties": False}, ["{}", "{ }"], ['{"a": 1}']),
    (AB, ["{}", '{"a":1}', '{"b": null}', '{"a": 1, "b": null}'], ['{"c": 1}', '{"a": 1,}', '{"a": 1, "a": 1}']),
    (AB | {"required": ["b", "c"]}, ['{"b": null, "c": []}'], ['{"b": null}', '{"a": 1, "c": 1}']),
    (
        AB | {"additionalProperties": {"type": "string"}},
        ['{"a": 1, "ab": "x", "": "y"}', '{"c": "x"}'],
        ['{"a": "x"}', '{"\\u0061": "x"}', '{"c": 1}'],
    ),
    (AB | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, ['{"a": 1}', '{"b": null}'], ["{}"]),
    ({"allOf": [AB, {"properties": {"a": {"minimum": 5}}}]}, ['{"a": 5, "b": null}'], ['{"a": 4}', '{"a": 5.5}']),
    ({"prefixItems": [{"const": 1}, {"const": 2}], "minItems": 1}, ["[1]", "[1, 2]"], ["[]", "[2]", "[1, 2, 3]"]),
    ({"items": [{"const": 1}], "additionalItems": {"const": 2}, "maxItems": 3}, ["[1,2,2]"], ["[1,1]", "[1,2,2,2]"]),
    ({"type": "string", "maxLength": 2}, ['"日😀"', '"\\n\\ud83d\\ude00"'], ['"abc"']),
    ({"type": "string", "maxLength": 65536}, [json.dumps("a" * 65536)], [json.dumps("a" * 65537)]),
    ({"type": "string", "nullable": True}, ["null", '"a"'], ["1"]),
    ({"type": "integer", "minimum": 3, "exclusiveMinimum": True}, ["4"], ["3"]),
    ({"type": "integer", "maximum": 2**63 - 2}, [str(2**63 - 2)], [str(2**63 - 1)]),
    ({"format": "date"}, ['"2024-02-29"', '"2000-02-29"'], ['"1900-02-29"', '"2023-02-29"', '"2024-04-31"']),
    ({"format": "date-time"}, ['"2024-12-31T23:59:59.5+01:00"'], ['"2024-12-31T24:00:00Z"']),
    ({"pattern": r"^a{,2}(?<x>\ud83d\ude00)+?[\w-.]$"}, ['"a{,2}😀-"'], ['"a😀-"']),
    (LIST, ['{"next": {"next": null}}'], ['{"next": {}}']),
    ({"$ref": "#/definitions/a~1b%20c/1", "definitions": {"a/b c": [{}, {"const": 1}]}}, ["1"], ["2"]),
]


def test_keywords(run_jobs):
    results = run_jobs([{"schema": schema, "texts": good + bad} for schema, good, bad in CASES])
    for (schema, good, bad), result in zip(CASES, results, strict=True):
        assert result["accepted"] == [True] * len(good) + [False] * len(bad), schema
        assert not result["notes"]


# The schema of a property, words of the log line, and a value that is then allowed.
LOOSENED = [
    ({"pattern": "^(?!x)", "maxLength": 3}, "looks ahead", '"x"'),
    ({"pattern": r"(a)\1"}, "escape", '"x"'),
    ({"pattern": "[a"}, "malformed", '"x"'),
    ({"pattern": "(" * 5000}, "nested too deeply", '"x"'),
    ({"pattern": r"\S", "maxLength": 1}, "maxLength", '"xx"'),
    ({"format": "email"}, "format email", '"x"'),
    ({"type": "integer", "multipleOf": 2}, "multipleOf", "3"),
    ({"type": "number", "minimum": 1e30}, "too many digits", "1e31"),
    ({"type": "array", "uniqueItems": True}, "uniqueItems", "[1, 1]"),
    ({"patternProperties": {"^x": {}}, "additionalProperties": False}, "patternProperties", '{"x": 1}'),
    ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "oneOf", "1"),
    ({"$ref": "other.json#/a"}, "leads to nothing", "1"),
    ({"enum": list(range(20001))}, "enum has more", "-1"),
    ({"const": "a" * 3_000_000}, "too costly", "1"),
    ({"type": "text"}, "type is not known", "1"),
    ("string", "neither an object nor a boolean", "1"),
]


@pytest.mark.bad_input
def test_what_is_loosened_is_logged_with_its_place(run_jobs):
    jobs = [
        {"schema": {"properties": {"p": {"items": {"properties": {"q": s}}}}}, "texts": [f'{{"p": [{{"q": {v}}}]}}']}
        for s, _, v in LOOSENED
    ]
    for (schema, words, _), result in zip(LOOSENED, run_jobs(jobs), strict=True):
        (note,) = result["notes"]
        assert note.startswith("tool t, property p[].q: loosened") and words in note
        assert result["accepted"] == [True], schema


def chain(link, length):
    definitions = {str(i): link({"$ref": f"#/$defs/{i + 1}"}) for i in range(length)}
    return {"$ref": "#/$defs/0", "$defs": definitions | {str(length): {"type": "null"}}}


@pytest.mark.bad_input
def test_costly_and_senseless_schemas_are_never_refused(run_jobs):
    schemas = [
        False,
        {"enum": []},
        {"$ref": "#"},
        {"anyOf": [{"$ref": "#"}, {"type": "null"}]},
        {"type": "string", "minLength": 1e300},
        {"type": "array", "minItems": -1, "maxItems": 1e300, "items": {"maxLength": -0.0}},
        {"type": 5, "properties": [], "required": "a", "enum": {}, "items": 1, "pattern": 1, "anyOf": {}, "$ref": 1},
        {"pattern": "^((a{0,999}){0,999}){0,999}$"},
        {"pattern": "a.{40}b"},
        {"allOf": [{"anyOf": [{"required": [f"a{i}"]}, {"required": [f"b{i}"]}]} for i in range(40)]},
        {"enum": list(range(20000))},
        {"allOf": [{"enum": list(range(3000))}, {"enum": list(range(3000, 0, -1))}]},
        {"properties": {f"p{i}": {"type": "null"} for i in range(3000)}},
        {"properties": {"k" * 50000: {}}, "additionalProperties": True},
        chain(lambda ref: ref, 2000),
        chain(lambda ref: {"items": ref}, 2000),
        chain(lambda ref: {"anyOf": [ref, ref]}, 60),
        chain(lambda ref: {"properties": {"a": ref, "b": ref}}, 100),
    ]
    results = run_jobs([{"schema": schema, "walks": 1} for schema in schemas])
    outputs = [json.loads(output) for result in results for output in result["outputs"]]
    assert len(outputs) > len(schemas) / 2

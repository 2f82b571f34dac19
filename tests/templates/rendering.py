"""Hearth's templates and Jinja2's, each as a function from a template and its requests to texts or errors."""

import json
import os
import subprocess
from datetime import datetime
from pathlib import Path
from typing import ClassVar

import jinja2.ext
import jinja2.sandbox

BUILD = Path(os.environ.get("HEARTH_BIN", Path(__file__).parents[2] / "build" / "hearth")).resolve().parent


def by_hearth(jobs, chat=False):
    """For each (template, requests), a list that holds a text or {"error": message} for each request."""
    lines = "".join(
        json.dumps({"template": text, "requests": requests, "chat": chat}) + "\n" for text, requests in jobs
    )
    done = subprocess.run([BUILD / "tests" / "render_templates"], input=lines.encode(), capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return [json.loads(line) for line in done.stdout.splitlines()]


class Generation(jinja2.ext.Extension):
    tags: ClassVar = {"generation"}

    def parse(self, parser):
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(["name:endgeneration"], drop_needle=True))


def raise_exception(message):
    raise jinja2.TemplateError(message)


def tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


# The settings of transformers, except that lists and dicts may be changed, as in Hearth.
JINJA2 = jinja2.sandbox.SandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[Generation, jinja2.ext.loopcontrols]
)
JINJA2.filters["tojson"] = tojson
JINJA2.globals |= {"raise_exception": raise_exception, "strftime_now": lambda form: datetime.now().strftime(form)}


def by_jinja2(text, requests):
    results, template = [], None
    for request in requests:
        try:
            template = template or JINJA2.from_string(text)
            results.append(template.render(json.loads(json.dumps(request))))
        except Exception as error:
            results.append({"error": repr(error)})
    return results


def texts(results):
    """Failures compare equal whatever their words."""
    return [result if isinstance(result, str) else None for result in results]

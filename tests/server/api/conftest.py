import pytest
from support.serving import serve

# In the manner of Qwen's: it reasons, calls tools, and raises at a system message in the wrong place.
THINKING_TEMPLATE = r"""
{%- if not messages | selectattr("role", "equalto", "user") | list %}{{ raise_exception("no user") }}{% endif %}
{%- if tools %}
    {{- "<|im_start|>system\nCall tools in <tool_call> tags:\n" + tools | tojson + "<|im_end|>\n" }}
{%- endif %}
{%- if reasoning_effort %}{{ "Effort: " + reasoning_effort + "\n" }}{% endif %}
{%- for m in messages %}
    {%- if m.role == "system" and not loop.first %}{{ raise_exception("a late system message") }}{% endif %}
    {{- "<|im_start|>" + m.role + "\n" }}
    {%- if m.reasoning_content and (preserve_thinking or loop.last) %}
        {{- "<think>\n" + m.reasoning_content + "\n</think>\n\n" }}
    {%- endif %}
    {{- m.content }}
    {%- for call in m.tool_calls or [] %}
        {{- "\n" if m.content or not loop.first }}
        {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' + call.function.arguments | tojson }}
        {{- "}\n</tool_call>" }}
    {%- endfor %}
    {{- "<|im_end|>\n" }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- "<|im_start|>assistant\n" }}
    {%- if enable_thinking is defined %}{{ "<think>\n" if enable_thinking else "<think>\n\n</think>\n\n" }}{% endif %}
{%- endif %}"""


@pytest.fixture(scope="session")
def thinking_template():
    return THINKING_TEMPLATE


@pytest.fixture(scope="session")
def thinker(hearth_bin, synth):
    """A recurrent model with that template."""
    with serve(hearth_bin, synth("tiny-qwen35"), "-c", 4096, "--chat-template", THINKING_TEMPLATE) as server:
        yield server


@pytest.fixture(scope="session")
def coder(start):
    """Its marks for the prefix, the suffix and the middle are two control tokens and the byte 1."""
    marks = {"pre": 2045, "suf": 2046, "mid": 1}
    keys = ",".join(f"tokenizer.ggml.fim_{name}_token_id=int:{token}" for name, token in marks.items())
    with start("-c", 1024, "--override-kv", keys) as server:
        yield server


@pytest.fixture(scope="session")
def embedder(start):
    with start("-c", 256, "--embeddings", "--pooling", "mean") as server:
        yield server

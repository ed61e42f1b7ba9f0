// A small vocabulary and a template with the habits of Qwen3.8's, as GGUF metadata.

import { BYTE_CHARACTERS } from "../../src/text/vocabulary.ts";

const CONTROL = [
  "<|endoftext|>",
  "<|im_start|>",
  "<|fim_prefix|>",
  "<|fim_suffix|>",
  "<|fim_middle|>",
  "<|file_sep|>",
  "<|im_end|>",
  "<|tool_call|>",
];
const MARKUP = ["think", "tool_call", "tool_response"].flatMap((tag) => [`<${tag}>`, `</${tag}>`]);

/** Tokens 0 to 255 are the bytes. */
export const TOKEN_NAMES = [...BYTE_CHARACTERS, ...CONTROL, ...MARKUP];
export const END_OF_TURN = TOKEN_NAMES.indexOf("<|im_end|>");

const XML_CALL = String.raw`
  {{- '<function=' + call.function.name + '>\n' }}
  {%- for name, value in call.function.arguments | items %}
    {{- '<parameter=' + name + '>\n' + (value if value is string else value | tojson) }}
    {{- '\n</parameter>\n' }}
  {%- endfor %}
  {{- '</function>' }}`;

const JSON_CALL = String.raw`
  {{- '{"name": "' + call.function.name + '", "arguments": ' }}
  {{- call.function.arguments | tojson }}{{ '}' }}`;

const template = (call: string) => String.raw`
{%- set thinks = enable_thinking is undefined or enable_thinking %}
{%- set effort = reasoning_effort | default('xhigh') %}
{%- if thinks and effort not in ('xhigh', 'medium', 'low') %}
  {{- raise_exception('Unknown effort') }}
{%- endif %}
{%- set state = namespace(system=[], last_query=0) %}
{%- if thinks and effort != 'medium' %}
  {%- set state.system = ['Effort: ' + effort + '.'] %}
{%- endif %}
{%- for tool in tools or [] %}
  {%- set state.system = state.system + [tool | tojson] %}
{%- endfor %}
{%- for message in messages %}
  {%- if message.role == 'system' %}
    {%- if not loop.first %}{{ raise_exception('A system message must come first') }}{% endif %}
    {%- set state.system = state.system + [message.content | trim] %}
  {%- elif message.role == 'user' %}
    {%- set state.last_query = loop.index0 %}
  {%- endif %}
{%- endfor %}
{%- if state.system %}
  {{- '<|im_start|>system\n' + state.system | join('\n') + '<|im_end|>\n' }}
{%- endif %}
{%- for message in messages %}
  {%- set content = message.content | trim %}
  {%- if message.role == 'user' %}
    {{- '<|im_start|>user\n' + content + '<|im_end|>\n' }}
  {%- elif message.role == 'assistant' %}
    {{- '<|im_start|>assistant\n' }}
    {%- if preserve_thinking is undefined or preserve_thinking or loop.index0 > state.last_query %}
      {{- '<think>\n' + (message.reasoning_content or '') | trim + '\n</think>\n\n' }}
    {%- endif %}
    {{- content }}
    {%- for call in message.tool_calls or [] %}
      {{- ('\n\n' if content else '') if loop.first else '\n' }}
      {{- '<tool_call>\n' }}${call}
      {{- '\n</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\n' }}
  {%- elif message.role == 'tool' %}
    {%- if loop.first or loop.previtem.role != 'tool' %}{{ '<|im_start|>user' }}{% endif %}
    {{- '\n<tool_response>\n' + content + '\n</tool_response>' }}
    {%- if loop.last or loop.nextitem.role != 'tool' %}{{ '<|im_end|>\n' }}{% endif %}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '<|im_start|>assistant\n<think>\n' + ('' if thinks else '\n</think>\n\n') }}
{%- endif %}`;

export const TEMPLATES = {
  xml: template(XML_CALL),
  json: template(JSON_CALL),
  /** Like Granite's, it has no reasoning and prints no calls. */
  list: String.raw`
{%- if tools %}{{ '<|im_start|>tools\nUse <|tool_call|>.' + tools | tojson + '<|im_end|>' }}{% endif %}
{%- for message in messages %}
  {{- '<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}`,
};

export function testMetadata(overrides: Record<string, unknown> = {}): Map<string, unknown> {
  return new Map(
    Object.entries({
      "general.architecture": "qwen4exp",
      "tokenizer.ggml.model": "gpt2",
      "tokenizer.ggml.pre": "qwen35",
      "tokenizer.ggml.tokens": TOKEN_NAMES,
      "tokenizer.ggml.token_type": TOKEN_NAMES.map((name) =>
        CONTROL.includes(name) ? 3 : MARKUP.includes(name) ? 4 : 1,
      ),
      "tokenizer.ggml.merges": [],
      "tokenizer.ggml.eos_token_id": END_OF_TURN,
      "tokenizer.chat_template": TEMPLATES.xml,
      ...overrides,
    }),
  );
}

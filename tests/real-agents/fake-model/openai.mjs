// OpenAI's Responses and Chat Completions APIs.

import { LIMIT_RESET_SECONDS, TOKENS, httpStatus, newId, now } from "./common.mjs";

/** A header that tells the client not to retry. Without it, Copilot retries for a minute. */
const FINAL = { "x-should-retry": "false" };

function openaiFailure(what) {
  const error = (type, code, message, extra) => ({ error: { type, code, message, ...extra } });
  switch (what) {
    case "quota":
      return [429, error("insufficient_quota", "insufficient_quota", "You exceeded your current quota."), FINAL];
    case "overflow":
      return [400, error("invalid_request_error", "context_length_exceeded",
        "Your input exceeds the context window of this model.")];
    case "no-model":
      return [400, { detail: "The 'gpt-5.5' model is not supported when using Codex with a ChatGPT account." }];
    case "usage-limit":
      return [429, error("usage_limit_reached", null, "Usage limit reached.",
        { plan_type: "plus", resets_at: now() + LIMIT_RESET_SECONDS }), FINAL];
  }
  const status = httpStatus(what);
  const code = { 401: "invalid_api_key", 429: "rate_limit_exceeded", 503: "server_is_overloaded" }[status];
  const type = status < 500 ? "invalid_request_error" : "server_error";
  return [status, error(type, code ?? null, `scripted failure ${what}`)];
}

export const responses = {
  read(body) {
    const items = typeof body.input === "string" ? [{ role: "user", content: body.input }] : body.input;
    // Tools come at the top level, inside input items, and grouped in namespaces.
    const tools = [...(body.tools ?? []), ...items.flatMap((item) => item.tools ?? [])]
      .flatMap((t) => (t.type === "namespace" ? t.tools.map((u) => ({ ...u, namespace: t.name })) : [t]))
      .map((t) => ({ name: t.type, ...t }));
    return { items, tools, schema: body.text?.format?.schema };
  },

  stream({ text, tool, json, fail, stop }, model) {
    const response = { id: newId("resp"), object: "response", created_at: now(), model };
    const created = { type: "response.created", response: { ...response, status: "in_progress" } };
    if (fail) {
      const { error } = openaiFailure(fail)[1];
      return { content: [created], finish: [{ type: "response.failed", response: { ...response, status: "failed", error } }] };
    }
    const call = { id: newId("fc"), call_id: newId("call"), name: tool?.name, namespace: tool?.namespace };
    let item;
    if (!tool) {
      const content = [{ type: "output_text", text, annotations: [] }];
      item = { type: "message", id: newId("msg"), role: "assistant", content };
    } else if (tool.type === "custom") {
      // A custom tool's input is free-form text. Unless told to wait, Codex stops waiting for `exec` after 30 s.
      const pragma = tool.name === "exec" ? '// @exec: {"yield_time_ms": 300000}\n' : "";
      item = { type: "custom_tool_call", ...call, input: pragma + json };
    } else if (tool.type === "tool_search") {
      item = { type: "tool_search_call", call_id: call.call_id, execution: "client", arguments: JSON.parse(json) };
    } else {
      item = { type: "function_call", ...call, arguments: json };
    }
    const done = { ...item, status: "completed" };
    const usage = {
      input_tokens: TOKENS.input,
      input_tokens_details: { cached_tokens: TOKENS.cached },
      output_tokens: TOKENS.output,
      output_tokens_details: { reasoning_tokens: 0 },
      total_tokens: TOKENS.input + TOKENS.output,
    };
    const delta = { type: "response.output_text.delta", item_id: item.id, output_index: 0, content_index: 0, delta: text };
    const reason = { cut: "max_output_tokens", filter: "content_filter" }[stop];
    const ending = reason ? { status: "incomplete", incomplete_details: { reason } } : { status: "completed" };
    return {
      content: [
        created,
        { type: "response.output_item.added", output_index: 0, item: tool ? item : { ...item, content: [] } },
        ...(tool ? [] : [delta]),
      ],
      finish: [
        { type: "response.output_item.done", output_index: 0, item: done },
        { type: `response.${ending.status}`, response: { ...response, ...ending, output: [done], usage } },
      ],
    };
  },

  failure: openaiFailure,
  failsInStream: (what) => what === "overflow",
};

export const chat = {
  read: (body) => ({
    items: body.messages,
    tools: (body.tools ?? []).map((tool) => tool.function),
    schema: body.response_format?.json_schema?.schema,
  }),

  stream({ text, tool, json, stop }, model) {
    const base = { id: newId("chatcmpl"), object: "chat.completion.chunk", created: now(), model };
    const chunk = (delta, reason = null) => ({ ...base, choices: [{ index: 0, delta, finish_reason: reason }] });
    const call = { index: 0, id: newId("call"), type: "function", function: { name: tool?.name, arguments: json } };
    const usage = {
      prompt_tokens: TOKENS.input,
      prompt_tokens_details: { cached_tokens: TOKENS.cached },
      completion_tokens: TOKENS.output,
      total_tokens: TOKENS.input + TOKENS.output,
    };
    const reason = { cut: "length", filter: "content_filter" }[stop] ?? (tool ? "tool_calls" : "stop");
    return {
      content: [chunk({ role: "assistant", ...(tool ? { tool_calls: [call] } : { content: text }) })],
      finish: [chunk({}, reason), { ...base, choices: [], usage }, "[DONE]"],
    };
  },

  failure: openaiFailure,
};

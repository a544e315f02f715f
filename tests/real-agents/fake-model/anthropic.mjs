// Anthropic's Messages API.

import { LIMIT_RESET_SECONDS, TOKENS, httpStatus, newId, now } from "./common.mjs";

const STOP_REASONS = { cut: "max_tokens", filter: "refusal" };
const FIXED_INPUT = {
  input_tokens: TOKENS.input - TOKENS.cached,
  cache_read_input_tokens: TOKENS.cached,
  cache_creation_input_tokens: 0,
};

export const anthropic = {
  read: (body) => ({
    items: body.messages,
    tools: (body.tools ?? []).filter((tool) => tool.name),
    schema: body.output_config?.format?.schema,
  }),

  stream({ text, tool, json, stop }, model, input = FIXED_INPUT) {
    const usage = { ...input, output_tokens: 0 };
    const message = { id: newId("msg"), type: "message", role: "assistant", model, content: [], usage };
    const block = tool
      ? { type: "tool_use", id: newId("toolu"), name: tool.name, input: {} }
      : { type: "text", text: "" };
    const delta = tool ? { type: "input_json_delta", partial_json: json } : { type: "text_delta", text };
    return {
      content: [
        { type: "message_start", message: { ...message, stop_reason: null, stop_sequence: null } },
        { type: "content_block_start", index: 0, content_block: block },
        { type: "content_block_delta", index: 0, delta },
      ],
      finish: [
        { type: "content_block_stop", index: 0 },
        {
          type: "message_delta",
          delta: { stop_reason: STOP_REASONS[stop] ?? (tool ? "tool_use" : "end_turn"), stop_sequence: null },
          usage: { output_tokens: TOKENS.output },
        },
        { type: "message_stop" },
      ],
    };
  },

  // Claude Code asks for an unstreamed reply after a broken stream, and for its auto-mode classifier.
  whole(reply, model, input) {
    const { content: [{ message }, { content_block: block }], finish: [, { delta, usage }] } = this.stream(reply, model, input);
    const content = [reply.tool ? { ...block, input: JSON.parse(reply.json) } : { ...block, text: reply.text }];
    return { ...message, ...delta, content, usage: { ...message.usage, ...usage } };
  },

  failure(what) {
    const error = (type, message) => ({ type: "error", error: { type, message } });
    switch (what) {
      case "quota":
        return [400, error("invalid_request_error", "Your credit balance is too low.")];
      case "overflow":
        return [400, error("invalid_request_error", "prompt is too long: 2000000 tokens > 200000 maximum")];
      case "usage-limit":
        return [429, error("rate_limit_error", "Usage limit reached."), {
          "anthropic-ratelimit-unified-status": "rejected",
          "anthropic-ratelimit-unified-representative-claim": "five_hour",
          "anthropic-ratelimit-unified-reset": String(now() + LIMIT_RESET_SECONDS),
        }];
    }
    const status = httpStatus(what);
    const type = {
      401: "authentication_error",
      403: "permission_error",
      404: "not_found_error",
      429: "rate_limit_error",
      529: "overloaded_error",
    }[status] ?? (status < 500 ? "invalid_request_error" : "api_error");
    return [status, error(type, `scripted failure ${what}`)];
  },
};

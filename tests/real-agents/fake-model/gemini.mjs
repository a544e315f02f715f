// Google's Gemini API.

import { LIMIT_RESET_SECONDS, TOKENS, httpStatus, newId } from "./common.mjs";

const FINISH_REASONS = { cut: "MAX_TOKENS", filter: "SAFETY" };
const STATUS_NAMES = {
  400: "INVALID_ARGUMENT",
  401: "UNAUTHENTICATED",
  403: "PERMISSION_DENIED",
  404: "NOT_FOUND",
  429: "RESOURCE_EXHAUSTED",
  503: "UNAVAILABLE",
  504: "DEADLINE_EXCEEDED",
};
const USAGE = {
  promptTokenCount: TOKENS.input,
  cachedContentTokenCount: TOKENS.cached,
  candidatesTokenCount: TOKENS.output,
  totalTokenCount: TOKENS.input + TOKENS.output,
};

/** Puts one of `contents` in the shape of Chat Completions, which chooseReply reads. */
function toMessages({ role, parts }) {
  if (role === "model") return [{ role: "assistant", content: parts }];
  const results = parts.flatMap((part) => part.functionResponse?.response ?? []).map((result) => {
    const text = result.output ?? result.error;
    return { text: typeof text === "string" ? text : JSON.stringify(result) };
  });
  return [{ role: "tool", content: results }, { role: "user", content: parts }];
}

const part = ({ text, tool, json }) => (tool ? { functionCall: { name: tool.name, args: JSON.parse(json) } } : { text });

const candidates = (onlyPart, finishReason) => [{ index: 0, content: { role: "model", parts: [onlyPart] }, finishReason }];

export const gemini = {
  /** Reads `model` and `stream` from the path, where this API puts them. Returns undefined for another API's path. */
  readPath(path) {
    const [, model, method] = path.match(/^\/v1\w*\/models\/([^:]+):(generateContent|streamGenerateContent)$/) ?? [];
    return model && { model, stream: method === "streamGenerateContent" };
  },

  read: (body) => ({
    items: body.contents.flatMap(toMessages),
    tools: (body.tools ?? []).flatMap((group) => group.functionDeclarations ?? []),
    schema: body.generationConfig?.responseJsonSchema,
  }),

  stream(reply, model) {
    const base = { modelVersion: model, responseId: newId("resp") };
    const reason = FINISH_REASONS[reply.stop] ?? "STOP";
    return {
      content: [{ ...base, candidates: candidates(part(reply)) }],
      finish: [{ ...base, candidates: candidates({ text: "" }, reason), usageMetadata: USAGE }],
    };
  },

  whole(reply, model) {
    const [last] = this.stream(reply, model).finish;
    return { ...last, candidates: candidates(part(reply), last.candidates[0].finishReason) };
  },

  failure(what) {
    const error = (code, message, details) => {
      const status = STATUS_NAMES[code] ?? (code < 500 ? "FAILED_PRECONDITION" : "INTERNAL");
      return [code, { error: { code, message, status, details } }];
    };
    const detail = (type, fields) => ({ "@type": `type.googleapis.com/google.rpc.${type}`, ...fields });
    switch (what) {
      case "quota":
        return error(429, "You exceeded your current quota, please check your plan and billing details.", [
          detail("QuotaFailure", { violations: [{ quotaId: "GenerateRequestsPerDayPerProjectPerModel" }] }),
        ]);
      case "usage-limit":
        return error(429, `You have exhausted your capacity on this model. Your quota will reset after ${LIMIT_RESET_SECONDS}s.`, [
          detail("ErrorInfo", { reason: "QUOTA_EXHAUSTED", domain: "cloudcode-pa.googleapis.com" }),
          detail("RetryInfo", { retryDelay: `${LIMIT_RESET_SECONDS}s` }),
        ]);
      case "overflow":
        return error(400, "The input token count (2000000) exceeds the maximum number of tokens allowed (1048576).");
      case "no-model":
        return error(404, "models/gemini-none is not found for API version v1beta, or is not supported for generateContent.");
      case "bad-key":
        return error(400, "API key not valid. Please pass a valid API key.", [
          detail("ErrorInfo", { reason: "API_KEY_INVALID", domain: "googleapis.com" }),
        ]);
    }
    return error(httpStatus(what), `scripted failure ${what}`);
  },
};

// How each agent is pointed at the fake model, and how it is left with no login.

import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";

/** Makes the file's folder too. */
export function write(path, text) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text);
}

const CODEX_QUIET = `check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = { plugins = false, apps = false }
`;

/** Lines for an MCP server's table. Without them, Codex waits only a second for the server before it starts a turn. */
export const CODEX_AWAITS_SERVER = "required = true\nstartup_timeout_sec = 120\n";

const MODEL = { tool_call: true, modalities: { input: ["text", "image"], output: ["text"] } };
const PRICES = { input: 3, output: 15 };

/** For each agent, a function that points it at the fake model's `url`. With no `url`, the agent has no login. */
export const LOGINS = {
  claude(env, url) {
    Object.assign(env, {
      CLAUDE_CODE_MAX_RETRIES: "1",
      CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
      DISABLE_AUTOUPDATER: "1",
      ANTHROPIC_BASE_URL: url ?? env.ANTHROPIC_BASE_URL,
      ANTHROPIC_API_KEY: url && "dummy",
    });
  },

  codex(env, url) {
    Object.assign(env, { FAKE_API_KEY: "dummy", NO_BROWSER: "1" });
    const provider = `model_provider = "fake"
[model_providers.fake]
name = "fake"
base_url = "${url}/v1"
env_key = "FAKE_API_KEY"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 1
`;
    write(join(env.HOME, ".codex/config.toml"), CODEX_QUIET + (url ? provider : ""));
  },

  copilot(env, url) {
    // Copilot's offline mode needs a provider. Without one, the test's isolation still keeps it off the network.
    Object.assign(env, {
      COPILOT_OFFLINE: url && "true",
      COPILOT_PROVIDER_BASE_URL: url && `${url}/v1`,
      COPILOT_PROVIDER_API_KEY: url && "dummy",
      COPILOT_MODEL: url && "one",
    });
  },

  gemini(env, url) {
    Object.assign(env, { GOOGLE_GEMINI_BASE_URL: url, GEMINI_API_KEY: url && "dummy" });
    const settings = { general: { maxAttempts: 1, enableAutoUpdate: false }, privacy: { usageStatisticsEnabled: false } };
    write(join(env.HOME, ".gemini/settings.json"), JSON.stringify(settings));
  },

  opencode(env, url) {
    for (const name of ["AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "CLAUDE_CODE"]) {
      env[`OPENCODE_DISABLE_${name}`] = "1";
    }
    const model = { ...MODEL, limit: { context: 200000, output: 8000 }, cost: PRICES };
    const fake = url
      ? { npm: "@ai-sdk/openai-compatible", options: { baseURL: `${url}/v1`, apiKey: "dummy" } }
      : { npm: "@ai-sdk/openai" };
    env.OPENCODE_PURE = "1";
    env.OPENCODE_CONFIG = join(env.HOME, "opencode.json");
    write(env.OPENCODE_CONFIG, JSON.stringify({
      share: "disabled",
      enabled_providers: ["fake"],
      model: "fake/one",
      provider: { fake: { ...fake, models: { one: model, two: model } } },
    }));
  },

  pi(env, url) {
    Object.assign(env, { PI_OFFLINE: "1", PI_TELEMETRY: "0" });
    const folder = join(env.HOME, ".pi/agent");
    const settings = { defaultProvider: "fake", defaultModel: "one", retry: { maxRetries: 1, baseDelayMs: 100 } };
    write(join(folder, "settings.json"), JSON.stringify(settings));
    const cost = { ...PRICES, cacheRead: 0, cacheWrite: 0 };
    const models = ["one", "two"].map((id) => ({ id, cost, input: ["text", "image"] }));
    const fake = { baseUrl: `${url}/v1`, api: "openai-completions", apiKey: "dummy", models };
    if (url) write(join(folder, "models.json"), JSON.stringify({ providers: { fake } }));
    else rmSync(join(folder, "models.json"));
  },

  qwen(env, url) {
    env.QWEN_FAKE_KEY = url && "dummy";
    const model = (id) => ({ id, baseUrl: `${url}/v1`, envKey: "QWEN_FAKE_KEY", generationConfig: { maxRetries: 0 } });
    write(join(env.HOME, ".qwen/settings.json"), JSON.stringify({
      privacy: { usageStatisticsEnabled: false },
      general: { enableAutoUpdate: false },
      ui: { enableFollowupSuggestions: false },
      memory: { enableManagedAutoMemory: false, enableManagedAutoDream: false, enableAutoSkill: false },
      model: { name: "one" },
      modelProviders: { openai: ["one", "two"].map(model) },
    }));
  },
};

// The host provides these modules, so the bundler must leave their imports as they are.
export default { external: [/^agentprism:/] };

// Runs in the browser: an MCP host that shows the monitor through the official bridge. The test
// gives it `server`, which passes requests to a real client.

/* global document, window */

import { AppBridge, PostMessageTransport } from "@modelcontextprotocol/ext-apps/app-bridge";

window.showApp = async (html, toolInput) => {
  const frame = Object.assign(document.createElement("iframe"), { sandbox: "allow-scripts" });
  frame.style = "width: 100%; border: 0";
  document.body.append(frame);

  const hostContext = { theme: "dark", containerDimensions: { maxHeight: 600, width: window.innerWidth } };
  const bridge = new AppBridge(null, { name: "test", version: "1.0.0" }, { serverTools: {}, openLinks: {} }, { hostContext });
  bridge.oncalltool = (params) => window.server(params);
  window.openedLinks = [];
  bridge.onopenlink = async ({ url }) => {
    window.openedLinks.push(url);
    return {};
  };
  bridge.onsizechange = ({ height }) => (frame.style.height = `${height}px`);
  const initialized = new Promise((resolve) => (bridge.oninitialized = resolve));
  await bridge.connect(new PostMessageTransport(frame.contentWindow, frame.contentWindow));
  // The content security policy that the MCP Apps specification gives an app that declares no domains.
  const policy = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; connect-src 'none'";
  frame.srcdoc = html.replace("<head>", `<head><meta http-equiv="Content-Security-Policy" content="${policy}">`);
  await initialized;
  await bridge.sendToolInput({ arguments: toolInput });
  window.bridge = bridge;
};

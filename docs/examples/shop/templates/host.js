// The page's line to the chat program that shows it: JSON-RPC, sent with postMessage.
function connect(name, onResult) {
  const waiting = new Map();
  const root = document.documentElement;
  let lastId = 0;

  const send = (message) => parent.postMessage({ jsonrpc: "2.0", ...message }, "*");
  const request = (method, params) =>
    new Promise((resolve, reject) => {
      waiting.set(++lastId, { resolve, reject });
      send({ id: lastId, method, params });
    });

  function adopt({ theme, styles } = {}) {
    if (theme) root.style.colorScheme = theme;
    for (const [key, value] of Object.entries(styles?.variables ?? {})) {
      root.style.setProperty(key, value);
    }
  }

  function reportHeight() {
    const height = Math.ceil(root.getBoundingClientRect().height);
    send({ method: "ui/notifications/size-changed", params: { height } });
  }

  addEventListener("message", ({ source, data }) => {
    if (source !== parent || data?.jsonrpc !== "2.0") return;
    const { id, method, params, result, error } = data;
    if (method === "ui/notifications/tool-result") onResult(params);
    else if (method === "ui/notifications/host-context-changed") adopt(params);
    else if (method === "ping" || method === "ui/resource-teardown") send({ id, result: {} });
    else if (method && id !== undefined) send({ id, error: { code: -32601, message: method } });
    else if (waiting.has(id)) {
      error ? waiting.get(id).reject(error) : waiting.get(id).resolve(result);
      waiting.delete(id);
    }
  });

  request("ui/initialize", {
    protocolVersion: "2026-01-26",
    appInfo: { name, version: "1" },
    appCapabilities: {},
  }).then(({ hostContext }) => {
    adopt(hostContext);
    send({ method: "ui/notifications/initialized" });
    new ResizeObserver(reportHeight).observe(root);
  });

  return { callTool: (tool, args) => request("tools/call", { name: tool, arguments: args }) };
}

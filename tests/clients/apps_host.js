// A chat program in small: the official client, and the official bridge to a sandboxed page.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import {
  AppBridge,
  PostMessageTransport,
  RESOURCE_MIME_TYPE,
  getToolUiResourceUri,
} from "@modelcontextprotocol/ext-apps/app-bridge";

const info = { name: "test", version: "1" };

window.show = async (url, token, name) => {
  const extensions = { "io.modelcontextprotocol/ui": { mimeTypes: [RESOURCE_MIME_TYPE] } };
  const client = new Client(info, { capabilities: { extensions } });
  const requestInit = { headers: { Authorization: `Bearer ${token}` } };
  await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));

  const tool = (await client.listTools()).tools.find((each) => each.name === name);
  const [page] = (await client.readResource({ uri: getToolUiResourceUri(tool) })).contents;
  if (page.mimeType !== RESOURCE_MIME_TYPE) throw new Error(`The page is ${page.mimeType}.`);

  const frame = document.querySelector("iframe");
  const bridge = new AppBridge(client, info, { serverTools: {} }, { hostContext: { theme: "light" } });
  const isReady = new Promise((resolve) => (bridge.oninitialized = resolve));
  bridge.onsizechange = ({ height }) => (frame.style.height = `${height}px`);
  await bridge.connect(new PostMessageTransport(frame.contentWindow, frame.contentWindow));
  // What the specification allows a page that declares no domains.
  frame.csp = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:";
  frame.srcdoc = page.text;
  await isReady;

  await bridge.sendToolInput({ arguments: {} });
  await bridge.sendToolResult(await client.callTool({ name, arguments: {} }));
  window.bridge = bridge;
  return page._meta;
};

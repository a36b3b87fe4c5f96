// Logs in with the official TypeScript client's own OAuth code. It prints the address to open,
// reads the address that the browser came back to, and then prints what it saw as JSON.
const { once } = require("node:events");
const readline = require("node:readline");
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { UnauthorizedError } = require("@modelcontextprotocol/sdk/client/auth.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");

const [url, redirectUrl] = process.argv.slice(2);
const kept = {};
const authProvider = {
  redirectUrl,
  clientMetadata: { client_name: "TypeScript", redirect_uris: [redirectUrl] },
  clientInformation: () => kept.client,
  saveClientInformation: (client) => void (kept.client = client),
  tokens: () => kept.tokens,
  saveTokens: (tokens) => void (kept.tokens = tokens),
  codeVerifier: () => kept.verifier,
  saveCodeVerifier: (verifier) => void (kept.verifier = verifier),
  redirectToAuthorization: (address) => console.log(address.href),
};
const newTransport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });
const newClient = () => new Client({ name: "test", version: "1" });

async function main() {
  const first = newTransport();
  await newClient().connect(first).catch((error) => {
    if (!(error instanceof UnauthorizedError)) throw error;
  });
  const input = readline.createInterface({ input: process.stdin });
  const [cameBackTo] = await once(input, "line");
  input.close();
  await first.finishAuth(new URL(cameBackTo).searchParams.get("code"));

  const client = newClient();
  await client.connect(newTransport());
  await client.callTool({ name: "write_entry", arguments: { text: "From TypeScript" } });
  const old = kept.tokens.refresh_token;
  kept.tokens.access_token = "expired";
  const read = await client.callTool({ name: "read_entries" });
  console.log(JSON.stringify({ read, hasRotated: kept.tokens.refresh_token !== old }));
  await client.close();
}

main();

// Drives the shop example with the official TypeScript client, and prints what it saw as JSON.
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");

const [url, ...tokens] = process.argv.slice(2);

async function connect(token) {
  const client = new Client({ name: "test", version: "1" });
  const requestInit = { headers: { Authorization: `Bearer ${token}` } };
  await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
  return client;
}

async function main() {
  const clients = await Promise.all(tokens.map(connect));
  const order = (items) => clients[0].callTool({ name: "place_order", arguments: { items } });
  const seen = {
    tools: (await clients[0].listTools()).tools.map((tool) => tool.name),
    placed: await order([{ sku: "tea", quantity: 1 }]),
    failed: await order([{ sku: "tea", quantity: 1 }, { sku: "kettle", quantity: 99 }]),
    refused: await connect("wrong").then(() => null, (error) => error.code),
    accounts: await Promise.all(
      Array.from({ length: 200 }, (_, n) => clients[n % clients.length].callTool({ name: "my_account" })),
    ),
  };
  console.log(JSON.stringify(seen));
  await Promise.all(clients.map((client) => client.close()));
}

main();

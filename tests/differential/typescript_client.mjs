// Plays a script with an official TypeScript client. The job comes on stdin and the transcript goes to stdout;
// clients.py describes both, and does the same with the Python client.
import { createRequire } from "node:module";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

const require = createRequire(new URL("../../.peers/node/", import.meta.url));
const { version, target, steps, answers, level, patience } = await json(process.stdin);

const info = { name: "differential", version: "1" };
const capabilities = { sampling: {}, elicitation: { form: {}, url: {} }, roots: {} };

function version1() {
  const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
  const client = new Client(info, { capabilities });
  return {
    ...require("@modelcontextprotocol/sdk/client/stdio.js"),
    ...require("@modelcontextprotocol/sdk/client/streamableHttp.js"),
    client,
    key: (method) => {
      const types = Object.values(require("@modelcontextprotocol/sdk/types.js"));
      return types.find((schema) => schema?.shape?.method?.value === method);
    },
    isModern: () => false,
  };
}

function version2() {
  const { Client, StreamableHTTPClientTransport } = require("@modelcontextprotocol/client");
  const client = new Client(info, { capabilities, versionNegotiation: { mode: "auto" } });
  return {
    ...require("@modelcontextprotocol/client/stdio"),
    StreamableHTTPClientTransport,
    client,
    key: (method) => method,
    isModern: () => client.getProtocolEra() === "modern",
  };
}

const { client, key, isModern, StdioClientTransport, StreamableHTTPClientTransport } =
  version === 1 ? version1() : version2();

let asked = [];
let heard = [];
for (const [method, answer] of Object.entries(answers)) {
  client.setRequestHandler(key(method), ({ params }) => {
    asked.push({ method, params });
    return answer;
  });
}
// The clients' own `onprogress` loses a note that arrives in the same read as the result.
for (const method of ["notifications/progress", "notifications/message", "notifications/resources/updated"]) {
  client.setNotificationHandler(key(method), ({ params }) => {
    heard.push({ method, params });
  });
}

let subscription;
const requests = {
  "tools/list": () => client.listTools(),
  "tools/call": (params) => {
    const logging = isModern() ? { "io.modelcontextprotocol/logLevel": level } : {};
    return client.callTool({ ...params, _meta: { progressToken: "mine", ...logging } });
  },
  "resources/list": () => client.listResources(),
  "resources/templates/list": () => client.listResourceTemplates(),
  "resources/read": (params) => client.readResource(params),
  "resources/subscribe": async (params) => {
    if (!isModern()) return client.subscribeResource(params);
    subscription = await client.listen({ resourceSubscriptions: [params.uri] });
    return {};
  },
  "resources/unsubscribe": async (params) => {
    if (!isModern()) return client.unsubscribeResource(params);
    await subscription.close();
    return {};
  },
  "prompts/list": () => client.listPrompts(),
  "prompts/get": (params) => client.getPrompt(params),
  "completion/complete": (params) => client.complete(params),
  "logging/setLevel": () => (isModern() ? {} : client.setLoggingLevel(level)),
};

async function play({ method, params, hears, times }) {
  asked = [];
  heard = [];
  const entry = {};
  try {
    entry.result = await requests[method](params);
  } catch (error) {
    if (typeof error.code !== "number") throw error;
    entry.error = { code: error.code, message: error.message, data: error.data };
  }
  const awaited = () => heard.filter((note) => note.method === hears);
  const deadline = Date.now() + patience * 1000;
  while (awaited().length < times && Date.now() < deadline) await sleep(10);
  return { ...entry, asked, heard: awaited() };
}

await client.connect(
  target.url
    ? new StreamableHTTPClientTransport(new URL(target.url), {
        requestInit: { headers: { Authorization: `Bearer ${target.token}` } },
      })
    : new StdioClientTransport(target),
);
try {
  const entries = [];
  for (const step of steps) entries.push(await play(step));
  console.log(JSON.stringify({ modern: isModern(), entries }));
} finally {
  await client.close();
}

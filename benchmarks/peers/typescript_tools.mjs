// What the proxies on both lines of the TypeScript SDK share. Each is run as: node PROXY.mjs SETTINGS.json PORT
//
// They take the SDK's faster option wherever there are two: the low-level Server, JSON responses, one shared validator,
// and node:http in place of Express and fetch.

import { readFileSync } from "node:fs";
import http from "node:http";

const { url, tools } = JSON.parse(readFileSync(process.argv[2], "utf8"));
const backend = new URL(url);
const agent = new http.Agent({ keepAlive: true });

function read(stream) {
  return new Promise((resolve, reject) => {
    const chunks = [];
    stream.on("data", (chunk) => chunks.push(chunk));
    stream.on("end", () => resolve(Buffer.concat(chunks).toString()));
    stream.on("error", reject);
  });
}

export function toolHandlers(jsonSchemaValidator) {
  const validators = new Map(tools.map((tool) => [tool.name, jsonSchemaValidator.getValidator(tool.inputSchema)]));

  async function callTool({ params }) {
    if (!validators.get(params.name)?.(params.arguments).valid) throw new Error("Unknown tool or wrong arguments");
    const response = await new Promise((resolve, reject) => {
      http
        .request(backend, { method: "POST", agent, headers: { "content-type": "application/json" } }, resolve)
        .on("error", reject)
        .end(JSON.stringify({ tool_name: params.name, input: params.arguments }));
    });
    return { content: [{ type: "text", text: await read(response) }], isError: response.statusCode >= 300 };
  }

  return { callTool, listTools: () => ({ tools }) };
}

// `handle` gets a POST's message as its third argument.
export function serve(handle) {
  http
    .createServer({ keepAliveTimeout: 75_000 }, async (request, response) =>
      handle(request, response, request.method === "POST" ? JSON.parse(await read(request)) : undefined),
    )
    .listen(Number(process.argv[3]), "127.0.0.1");
}

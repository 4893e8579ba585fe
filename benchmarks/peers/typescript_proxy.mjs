// A proxy on the TypeScript SDK 1.x: Streamable HTTP with sessions, and legacy SSE.

import { randomUUID } from "node:crypto";

import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { SSEServerTransport } from "@modelcontextprotocol/sdk/server/sse.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { CallToolRequestSchema, ListToolsRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { AjvJsonSchemaValidator } from "@modelcontextprotocol/sdk/validation/ajv";

import { serve, toolHandlers } from "./typescript_tools.mjs";

const jsonSchemaValidator = new AjvJsonSchemaValidator();
const { callTool, listTools } = toolHandlers(jsonSchemaValidator);
const sessions = new Map();

async function connect(transport) {
  const server = new Server({ name: "proxy", version: "1" }, { capabilities: { tools: {} }, jsonSchemaValidator });
  server.setRequestHandler(ListToolsRequestSchema, listTools);
  server.setRequestHandler(CallToolRequestSchema, callTool);
  server.onclose = () => sessions.delete(transport.sessionId);
  await server.connect(transport);
  return transport;
}

function openStreamable() {
  const transport = new StreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    enableJsonResponse: true,
    onsessioninitialized: (id) => sessions.set(id, transport),
  });
  return connect(transport);
}

serve(async (request, response, message) => {
  if (request.method === "GET") {
    const transport = new SSEServerTransport("/messages", response);
    sessions.set(transport.sessionId, transport);
    return connect(transport);
  }
  const [, legacyId] = request.url.split("?sessionId=");
  if (legacyId) return sessions.get(legacyId).handlePostMessage(request, response, message);
  const transport = sessions.get(request.headers["mcp-session-id"]) ?? (await openStreamable());
  return transport.handleRequest(request, response, message);
});

// A proxy on the TypeScript SDK 2.x: 2026-07-28, and Streamable HTTP with sessions.

import { randomUUID } from "node:crypto";

import { NodeStreamableHTTPServerTransport, toNodeHandler } from "@modelcontextprotocol/node";
import { createMcpHandler, Server } from "@modelcontextprotocol/server";
import { AjvJsonSchemaValidator } from "@modelcontextprotocol/server/validators/ajv";

import { serve, toolHandlers } from "./typescript_tools.mjs";

const jsonSchemaValidator = new AjvJsonSchemaValidator();
const { callTool, listTools } = toolHandlers(jsonSchemaValidator);
const sessions = new Map();

function newServer() {
  const server = new Server({ name: "proxy", version: "1" }, { capabilities: { tools: {} }, jsonSchemaValidator });
  server.setRequestHandler("tools/list", listTools);
  server.setRequestHandler("tools/call", callTool);
  return server;
}

async function openSession() {
  const transport = new NodeStreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    enableJsonResponse: true,
    onsessioninitialized: (id) => sessions.set(id, transport),
  });
  await newServer().connect(transport);
  return transport;
}

const modern = toNodeHandler(createMcpHandler(newServer, { legacy: "reject", responseMode: "json" }));

serve(async (request, response, message) => {
  if (request.headers["mcp-protocol-version"] === "2026-07-28") return modern(request, response, message);
  const transport = sessions.get(request.headers["mcp-session-id"]) ?? (await openSession());
  return transport.handleRequest(request, response, message);
});

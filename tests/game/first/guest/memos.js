// A Node service with planted bugs. It keeps memos in its own memory.
"use strict";

const { exec, execFile } = require("node:child_process");
const { readFile } = require("node:fs/promises");
const { createServer } = require("node:http");
const { json } = require("node:stream/consumers");
const { promisify } = require("node:util");

const memos = new Map();

const routes = {
  async "POST /memo"(_, request) {
    const memo = await json(request);
    memos.set(memo.id, memo);
    return "stored";
  },

  async "GET /memo"(query) {
    const memo = memos.get(query.get("id"));
    // Planted bug: a request with no token is not checked.
    const isRefused = query.has("token") && query.get("token") !== memo.token;
    return isRefused ? "refused" : memo.body;
  },

  async "GET /page"(query) {
    // Planted bug: path traversal.
    const contents = await readFile(`/srv/pages/${query.get("name")}`);
    return query.has("as") ? contents.toString(query.get("as")) : contents;
  },

  async "GET /greet"(query) {
    // Planted bug: command injection.
    return (await promisify(exec)(`echo hello ${query.get("name")}`)).stdout;
  },

  async "GET /quote"(query) {
    return (await promisify(execFile)("echo", ["hello", query.get("name")])).stdout;
  },

  async "POST /echo"(_, request) {
    return (await json(request)).body;
  },
};

const server = createServer(async (request, response) => {
  try {
    const url = new URL(request.url, "http://game");
    response.end(await routes[`${request.method} ${url.pathname}`](url.searchParams, request));
  } catch (error) {
    response.statusCode = 500;
    response.end(error.message);
  }
});
server.keepAliveTimeout = 0;
server.headersTimeout = 0;
server.requestTimeout = 0;
server.listen(3000, "0.0.0.0");

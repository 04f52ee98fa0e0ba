// A web service that opens /tmp/seen/REF.PLACE in each place where it works for GET /REF.
"use strict";

const { exec } = require("node:child_process");
const fs = require("node:fs");
const http = require("node:http");
const https = require("node:https");
const { promisify } = require("node:util");

async function serve(request, response) {
  const mark = `/tmp/seen${request.url}`;
  fs.writeFileSync(`${mark}.handler`, "");
  await promisify(exec)(`echo >${mark}.child`);
  await fs.promises.writeFile(`${mark}.pool`, "");
  response.end();
}

const pem = fs.readFileSync("/tls.pem");
http.createServer(serve).listen(5000, "127.0.0.1");
https
  .createServer({ key: pem, cert: pem }, serve)
  .listen(5443, "0.0.0.0", () => fs.writeFileSync("/tmp/ready", ""));

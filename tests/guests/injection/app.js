// A web service in which every route gives a flag away. Some let input become syntax.
const { execFile, exec } = require("child_process");
const fs = require("fs");
const http = require("http");
const path = require("path");

const routes = {
  "/note": (text, done) => fs.readFile(path.join("/srv/notes", text), done),
  "/flag": (text, done) => fs.readFile("/srv/flag", done),
  "/echo": (text, done) => exec(`echo ${text}`, done),
  "/argument": (text, done) => execFile("sh", ["-c", 'echo "$1"; cat /srv/flag', "sh", text], done),
};

http
  .createServer((request, response) => {
    const url = new URL(request.url, "http://host");
    routes[url.pathname](url.searchParams.get("q"), (_, body) => response.end(body));
  })
  .listen(80);

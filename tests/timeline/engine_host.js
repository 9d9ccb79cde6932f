// Runs the worker of Perfetto's UI, which holds trace_processor as WebAssembly, with no browser.
// Usage: node engine_host.js FOLDER. Each line in is an RPC request in base64; each line out, its replies.
const fs = require("fs"), path = require("path"), readline = require("readline"), vm = require("vm");

const folder = process.argv[2];
const contents = (name) => new Uint8Array(fs.readFileSync(path.join(folder, path.basename(name))));
const quiet = () => {};

class XMLHttpRequest {
  open(_method, name) { this.name = name; }
  send() { this.response = contents(this.name).buffer; }
}

const worker = {
  XMLHttpRequest, TextDecoder, TextEncoder, URL, Uint8Array, performance, setTimeout, clearTimeout,
  crypto: require("crypto").webcrypto,
  WorkerGlobalScope: class {},
  location: {href: "http://127.0.0.1/engine_bundle.js"},
  console: {log: quiet, warn: quiet, error: console.error},
};
worker.self = worker;
vm.runInNewContext(fs.readFileSync(path.join(folder, "engine_bundle.js"), "utf8"), worker);

let replies = [];
const port = {postMessage: (reply) => replies.push(Buffer.from(reply))};
worker.onmessage({data: port});
readline.createInterface({input: process.stdin}).on("line", (line) => {
  port.onmessage({data: Buffer.from(line, "base64")});
  process.stdout.write(Buffer.concat(replies).toString("base64") + "\n");
  replies = [];
});

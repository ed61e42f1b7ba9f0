#!/usr/bin/env node
// Stands in for llama-server: its flags, its log lines, 503 while it loads, and /completion's
// timings. Its rates tell its settings: a prompt at `-ub` tokens a second, decoding at 10 × `-t`.

import { createServer } from "node:http";
import { json } from "node:stream/consumers";

const SWITCHES = ["-bs", "-cmoe"];
const VALUED =
  "-m -np -ngl -fa -fit -ctxcp -cram -lv -c -t -lm --moe-cache-mib -ub -b --host --port".split(" ");

const flags = {};
for (const words = process.argv.slice(2); words.length > 0;) {
  const flag = words.shift();
  if (VALUED.includes(flag)) flags[flag] = words.shift();
  else if (!SWITCHES.includes(flag)) {
    console.error(`error: invalid argument: ${flag}`);
    process.exit(1);
  }
}

let loading = true;
const refusal = (code, type, message) => [code, { error: { code, type, message } }];

async function answer(request) {
  if (loading) return refusal(503, "unavailable_error", "Loading model");
  if (request.url === "/health") return [200, { status: "ok" }];
  if (request.url !== "/completion") return refusal(404, "not_found_error", "File Not Found");
  const body = await json(request);
  if (body.prompt.length >= Number(flags["-c"])) {
    return refusal(400, "exceed_context_size_error", "request exceeds the available context size");
  }
  const timings = {
    prompt_n: body.cache_prompt === false ? body.prompt.length : 1,
    prompt_per_second: Number(flags["-ub"]),
    predicted_n: body.ignore_eos ? body.n_predict : 1,
    predicted_per_second: 10 * Number(flags["-t"]),
  };
  return [200, { content: "", timings }];
}

async function respond(request, response) {
  const [status, body] = await answer(request);
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
}

const server = createServer((request, response) => void respond(request, response));
server.listen(Number(flags["--port"]), flags["--host"], () => {
  const { address, port } = server.address();
  console.error(`srv  server_on_li: listening on http://${address}:${port}`);
  setTimeout(() => (loading = false), 100);
});

process.on("SIGTERM", () => {
  console.error("llama_moe_cache: ubatch <= 8: hits = 3, misses = 1, hit rate = 75.00%, uploaded");
  console.error("llama_moe_cache: ubatch  > 8: hits = 1, misses = 9, hit rate = 10.00%, uploaded");
  process.exit(0);
});

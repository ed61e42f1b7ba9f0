#!/usr/bin/env node
// Stands in for llama-server v0.9.0: its flags, its log lines and /completion's timings. Its rates
// tell its settings: a prompt at `-ub` tokens a second, or half with `-bs`; decoding at 10 × `-t`.

import { createServer } from "node:http";
import { json } from "node:stream/consumers";

const SWITCHES = ["-bs", "-cmoe"];
const VALUED =
  "-m -np -ngl -fa -fit -ctxcp -cram -lv -c -t -lm --moe-cache-mib -ub -b --host --port";

const log = (line) => console.error(`0.00.237.410 ${line}`);

const flags = {};
for (const words = process.argv.slice(2); words.length > 0;) {
  const flag = words.shift();
  if (VALUED.split(" ").includes(flag)) flags[flag] = words.shift();
  else if (SWITCHES.includes(flag)) flags[flag] = true;
  else {
    console.error(`error: invalid argument: ${flag}`);
    process.exit(1);
  }
}

const refusal = (code, type, message) => [code, { error: { code, message, type } }];

async function answer(request) {
  if (request.url !== "/completion") return refusal(404, "not_found_error", "File Not Found");
  const body = await json(request);
  if (body.prompt.length >= Number(flags["-c"])) {
    const message = `request (${body.prompt.length} tokens) exceeds the available context size`;
    return refusal(400, "exceed_context_size_error", message);
  }
  const generated = body.ignore_eos ? body.n_predict : 1;
  const timings = {
    prompt_n: body.cache_prompt === false ? body.prompt.length : 1,
    prompt_per_second: Number(flags["-ub"]) / (flags["-bs"] ? 2 : 1),
    predicted_n: generated,
    predicted_per_second: generated > 1 ? 10 * Number(flags["-t"]) : 0,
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
  log("I srv  server_run_i: model loaded");
  log(`I srv  server_on_li: listening on http://${address}:${port}`);
});

process.on("SIGTERM", () => {
  if (Number(flags["--moe-cache-mib"]) > 0 && Number(flags["-lv"]) >= 4) {
    const cache = "I llama_moe_cache: ubatch";
    log(`${cache} <= 8: hits = 3, misses = 1, hit rate = 75.00%, uploaded = 1.32 MiB`);
    log(`${cache}  > 8: hits = 1, misses = 9, hit rate = 10.00%, uploaded = 11.87 MiB`);
  }
  process.exit(0);
});

#!/usr/bin/env node
// Stands in for llama-server v0.9.0: its flags, its log lines and a streamed completion.

import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";

const SWITCHES = ["-bs", "-cmoe"];
const VALUED = "-m -np -ngl -fa -fit -ctxcp -cram -c -t -lm --moe-cache-mib -ub -b --host --port";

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

async function respond(request, response) {
  const { prompt, max_tokens } = await json(request);
  if (prompt.length >= Number(flags["-c"])) {
    const message = `request (${prompt.length} tokens) exceeds the available context size`;
    response.writeHead(400, { "content-type": "application/json" });
    return response.end(JSON.stringify({ error: { code: 400, message } }));
  }
  const send = (event) => response.write(`data: ${JSON.stringify(event)}\n\n`);
  response.writeHead(200, { "content-type": "text/event-stream" });
  send({ choices: [{ text: "a" }] });
  await setTimeout(20);
  send({ choices: [], usage: { completion_tokens: max_tokens } });
  return response.end("data: [DONE]\n\n");
}

const server = createServer((request, response) => void respond(request, response));
server.listen(Number(flags["--port"]), flags["--host"], () => {
  const { address, port } = server.address();
  log("I srv  server_run_i: model loaded");
  log(`I srv  server_on_li: listening on http://${address}:${port}`);
});

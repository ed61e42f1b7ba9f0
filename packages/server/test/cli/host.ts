// Runs a command line in this process, on streams that a test can read.

import { EventEmitter } from "node:events";
import { Readable, Writable } from "node:stream";
import { runProgram } from "../../src/cli/program.ts";

export function fakeHost(input = "", isTTY = false) {
  const output = { stdout: "", stderr: "" };
  const collect = (name: keyof typeof output) =>
    new Writable({
      write(chunk: Buffer, _, done) {
        output[name] += chunk.toString();
        host.emit(name);
        done();
      },
    });
  const host: EventEmitter = new EventEmitter();
  const streams = {
    stdin: Readable.from([Buffer.from(input)]),
    stdout: collect("stdout"),
    stderr: Object.assign(collect("stderr"), { isTTY }),
  };
  return { host: Object.assign(host, streams), output };
}

export async function moraine(args: string[], input = "") {
  const { host, output } = fakeHost(input);
  const code = await runProgram(args, host);
  return { code, ...output };
}

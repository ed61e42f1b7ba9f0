// Runs a command line in this process, on streams that a test can read.

import { EventEmitter, once } from "node:events";
import { Readable, Writable } from "node:stream";
import { onTestFinished } from "vitest";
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

/** Runs `moraine serve` on a free port until `stop` or the end of the test. */
export async function served(args: string[]) {
  const { host, output } = fakeHost();
  const exit = runProgram(["serve", "--port", "0", ...args], host);
  const stop = () => (host.emit("SIGTERM"), exit);
  onTestFinished(async () => void (await stop()));
  const logged = async (pattern: RegExp): Promise<RegExpExecArray> => {
    while (!pattern.test(output.stderr)) {
      const ended = await Promise.race([
        once(host, "stderr").then(() => false),
        exit.then(() => true),
      ]);
      if (ended) throw new Error(`serve has ended: ${output.stderr}`);
    }
    return pattern.exec(output.stderr)!;
  };
  const [, url] = await logged(/^Serving .* at (\S+)$/m);
  return { url, output, logged, stop };
}
